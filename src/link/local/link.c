/* The local link's table of operations, and what its engine does for other processes. */
#include "link/local/link.h"

#include <errno.h>
#include <stdlib.h>

#include "diag/chaos/contender.h"
#include "link/local/backlog.h"
#include "link/local/connection.h"
#include "link/local/consumer.h"
#include "link/local/groups.h"
#include "os/descriptor.h"

/* A QP or an SRQ of ours, with a reference. */
struct queue {
	struct av_qp *qp;
	struct av_rq *rq;
	struct av_cq *cq;
};

static bool get_queue(uint32_t number, struct queue *queue)
{
	struct av_qp *qp = av_qp_get(number);
	struct av_object *object = qp ? NULL : av_record_get(number, AV_SRQ);
	struct av_srq *srq = object ? av_container(object, struct av_srq, object) : NULL;

	*queue = (struct queue){0};
	if (qp)
		*queue = (struct queue){qp, qp->receives, av_cq(qp->ibv.recv_cq)};
	else if (srq)
		*queue = (struct queue){NULL, &srq->rq, srq->cq};
	return qp || srq;
}

static void open_ring(struct av_peer *from, const struct queue *queue, uint32_t cq_number)
{
	struct av_note answer = {.kind = AV_NOTE_RING, .cq = cq_number};

	if (queue->cq && queue->cq->ibv.handle == cq_number)
		answer.ring = av_consumer_open(queue->cq, from->id);
	av_note_send(from, &answer);
}

static void collect_for(const struct queue *queue)
{
	if (queue->rq && queue->rq->refill) {
		atomic_fetch_add(&queue->rq->view.record->looks, 1);
		queue->rq->refill(queue->rq->owner);
		atomic_fetch_add(&queue->rq->view.record->looks, 1);
	}
	if (queue->cq)
		av_cq_collect_unattended(queue->cq);
	else
		av_consumers_collect_all();
}

/* The descriptor goes first, so that it is there when the program answers the message. */
static void wake_for(struct av_peer *from, const struct queue *queue)
{
	int fd = queue->cq ? av_channel_descriptor_for_senders(queue->cq) : -1;

	if (fd >= 0)
		av_note_send_with(
			from,
			&(struct av_note){.kind = AV_NOTE_CHANNEL, .cq = queue->cq->ibv.handle},
			fd);
	collect_for(queue);
}

/* The program may have noticed the failure, and moved the QP to ERR, before the note came. */
static void serve_qp(struct av_qp *qp, const struct av_note *note)
{
	av_lock(&qp->lock);
	bool current = av_load(&qp->state) == IBV_QPS_ERR
			       ? qp->failed_incarnation == note->incarnation
			       : av_load(&qp->record->incarnation) == note->incarnation;

	if (current && note->kind == AV_NOTE_ESTABLISHED)
		av_raise_event(&qp->object, IBV_EVENT_COMM_EST);
	else if (current)
		av_responder_refused(qp, &note->cause, note->has_receive ? &note->wr_id : NULL);
	av_unlock(&qp->lock);
}

static void serve(struct av_peer *from, const struct av_note *note, const struct queue *queue)
{
	bool srq = queue->rq && !queue->qp;

	if (note->kind == AV_NOTE_OPEN)
		open_ring(from, queue, note->cq);
	else if (note->kind == AV_NOTE_COLLECT)
		collect_for(queue);
	else if (note->kind == AV_NOTE_WAKE)
		wake_for(from, queue);
	else if (note->kind == AV_NOTE_WATCH)
		av_contender_watch(av_pointer(note->address));
	else if (note->kind == AV_NOTE_LIMIT && srq)
		av_raise_event(queue->rq->owner, IBV_EVENT_SRQ_LIMIT_REACHED);
	else if (note->kind == AV_NOTE_RETURN && srq)
		av_srq_recover(queue->rq, from->id, note->slot & AV_TICKET_SLOT_MASK);
	else if ((note->kind == AV_NOTE_ESTABLISHED || note->kind == AV_NOTE_REFUSED) && queue->qp)
		serve_qp(queue->qp, note);
}

static void on_message(struct av_peer *from, const void *data, size_t length, int fd)
{
	struct av_note note = {0};
	struct queue queue;
	bool whole = length >= offsetof(struct av_note, cause) && length <= sizeof(note);

	if (whole)
		memcpy(&note, data, length);
	if (note.kind == AV_NOTE_CHANNEL)
		av_producer_on_channel(from, &note, fd);
	av_close(fd);
	if (!whole || note.kind == AV_NOTE_CHANNEL)
		return;
	if (note.kind == AV_NOTE_RING) {
		av_producer_on_ring(from, &note);
		return;
	}
	bool found = get_queue(note.number, &queue);

	serve(from, &note, &queue);
	if (found)
		av_record_put(note.number);
}

/* Collect its finished messages first, and then give back the receives that it claimed. */
static void on_gone(struct av_peer *peer)
{
	av_consumers_close(peer->id);
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_objects[AV_SRQ])
		av_srq_recover(&av_container(node, struct av_srq, object.node)->rq, peer->id,
			       AV_EVERY_SLOT);
	pthread_mutex_unlock(&av_device_lock);
}

static void forget_parent(void)
{
	av_consumers_after_fork();
	av_producers_after_fork();
	av_groups_after_fork();
	av_backlog_after_fork();
}

static int start(void)
{
	static const struct av_service_ops ops = {
		.message = on_message, .gone = on_gone, .forget = av_producers_free};
	static const struct av_fork_handlers handlers = {.child = forget_parent};

	av_on_fork(AV_FORK_LOCAL_LINK, &handlers);
	av_peer_serve(AV_SERVICE_LOCAL_LINK, &ops);
	return 0;
}

static int connect_qp(struct av_qp *qp)
{
	const struct av_transport_type *type = av_transport_type(qp->type);
	unsigned others = av_qp_takes_addresses(qp) ? AV_DATAGRAM_REMOTES : type->names_srq;
	struct av_local_qp *connection =
		calloc(1, sizeof(*connection) + others * sizeof(struct av_remote) +
				  (type->connected ? 0 : sizeof(struct av_datagram_waits)));

	if (!connection)
		return ENOMEM;
	connection->source_lid = qp->port->lid;
	connection->other_count = (uint16_t)others;
	connection->queue = others && !type->dynamic ? connection->others : &connection->target;
	if (!type->connected)
		connection->datagrams = (struct av_datagram_waits *)(connection->others + others);
	else if (qp->opcodes && qp->route.dest_port)
		av_local_introduce(&connection->target, qp->attr.dest_qp_num);
	qp->link_state = connection;
	return 0;
}

static void modified(struct av_qp *qp, enum ibv_qp_state from, int mask AV_UNUSED)
{
	struct av_local_qp *connection = av_local_qp(qp);

	connection->fast = false;
	connection->source_lid = qp->port->lid;
	if (from == IBV_QPS_SQE)
		av_local_abandon(connection);
}

static void halt(struct av_qp *qp)
{
	av_local_qp(qp)->fast = false;
	av_local_abandon(av_local_qp(qp));
}

static char *target_arena(struct av_qp *qp)
{
	struct av_peer *peer = av_local_qp(qp)->target.peer;

	return peer && av_acquire(&peer->state) == AV_PEER_UP ? peer->arena : NULL;
}

static void release(void *link_state)
{
	struct av_local_qp *connection = link_state;

	av_remote_forget(&connection->target);
	for (unsigned i = 0; i < connection->other_count; i++)
		av_remote_forget(&connection->others[i]);
	free(connection);
}

const struct av_link av_local_link = {
	.start = start,
	.connect = connect_qp,
	.modified = modified,
	.retarget = av_local_retarget,
	.halt = halt,
	.release = release,
	.execute = av_local_execute,
	.fast_path = av_local_fast_path,
	.fail_responder = av_local_fail_responder,
	.target_arena = target_arena,
	.collect_all = av_consumers_collect_all,
	.group_changed = av_group_changed,
};
