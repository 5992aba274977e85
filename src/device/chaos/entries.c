/* Liberties with completion entries: short polls, and receives that complete late or swapped. */
#include <stdlib.h>

#include "device/chaos/state.h"
#include "device/receive.h"

/* The receives of one QP that have their data, and no entry yet. */
struct group {
	struct av_list node;
	struct av_cq *cq;
	uint32_t qp_number;
	enum av_liberty kind;
	uint64_t due;
	size_t count;
	struct av_cqe *entries;
};

/* It comes after a CQ's lock. A group's contents belong to that CQ's. */
static struct av_lock lock;
static struct av_list groups;
static struct av_timer timer;
static AV_THREAD_LOCAL bool pushing;

/* The entries that it leaves count as having come just after the poll, so they raise an event. */
int av_chaos_poll_limit(struct av_cq *cq, int wanted, uint32_t present)
{
	if (wanted < 2 || present < 2 || !av_chaos_hold(AV_SHORT_POLL, NULL, "poll"))
		return wanted;
	if (cq->armed == AV_ARMED_ANY)
		av_cq_fire_locked(cq);
	else
		cq->since_event = AV_MAX(cq->since_event, present - 1);
	return 1;
}

static bool exchange_payloads(struct av_rq *rq, const struct av_cqe *a, const struct av_cqe *b)
{
	uint32_t a_slot = a->retired_value - 1, b_slot = b->retired_value - 1;
	uint32_t a_length = a->wc.byte_len, b_length = b->wc.byte_len;
	struct av_buffers first = av_receive_buffers(rq, a_slot, NULL);
	struct av_buffers second = av_receive_buffers(rq, b_slot, NULL);
	char *bytes = malloc((size_t)a_length + b_length + 1);
	struct av_cause cause;
	bool done = bytes && av_receive_capacity(&rq->view, a_slot) >= b_length &&
		    av_receive_capacity(&rq->view, b_slot) >= a_length &&
		    av_buffers_check(&first, &cause) && av_buffers_check(&second, &cause) &&
		    av_buffers_copy_out(&first, 0, bytes, a_length, &cause) &&
		    av_buffers_copy_out(&second, 0, bytes + a_length, b_length, &cause) &&
		    av_buffers_copy_in(&second, 0, bytes, a_length, &cause) &&
		    av_buffers_copy_in(&first, 0, bytes + a_length, b_length, &cause);

	free(bytes);
	return done;
}

/* A buffer's contents are undefined until its entry is polled, so two may still change places. */
static void swap_receives(struct av_cqe *a, struct av_cqe *b)
{
	uint64_t wr_id = a->wc.wr_id;

	/* The counter that an entry advances leads to its queue, and keeps its slot from reuse. */
	if (!a->retired || !b->retired || a->wc.opcode != IBV_WC_RECV ||
	    b->wc.opcode != IBV_WC_RECV ||
	    !exchange_payloads(av_container(a->retired, struct av_rq, retired), a, b))
		return;
	a->wc.wr_id = b->wc.wr_id;
	b->wc.wr_id = wr_id;
}

static void push(struct group *group)
{
	av_lock(&lock);
	av_list_remove(&group->node);
	av_unlock(&lock);
	if (group->kind == AV_ANY_RECEIVE && group->count > 1)
		swap_receives(&group->entries[0], &group->entries[1]);
	pushing = true;
	for (size_t i = 0; i < group->count; i++)
		av_cq_push_locked(group->cq, &group->entries[i]);
	pushing = false;
	free(group->entries);
	free(group);
}

/* The CQ's first group that is due by then, and is that QP's unless the number is 0. */
static struct group *find(const struct av_cq *cq, uint32_t qp_number, uint64_t time)
{
	struct group *found = NULL;

	av_lock(&lock);
	av_list_each(node, &groups) {
		struct group *group = av_container(node, struct group, node);

		if (!found && group->cq == cq && group->due <= time &&
		    (!qp_number || group->qp_number == qp_number))
			found = group;
	}
	av_unlock(&lock);
	return found;
}

static void push_until(struct av_cq *cq, uint64_t time)
{
	for (struct group *group; (group = find(cq, 0, time));)
		push(group);
}

void av_chaos_push_entries(struct av_cq *cq)
{
	push_until(cq, AV_NEVER);
}

static void expired(struct av_timer *unused AV_UNUSED)
{
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_objects[AV_CQ]) {
		struct av_cq *cq = av_container(node, struct av_cq, object.node);

		av_lock(&cq->lock);
		push_until(cq, av_chaos_now());
		av_unlock(&cq->lock);
	}
	pthread_mutex_unlock(&av_device_lock);
	av_lock(&lock);
	av_list_each(node, &groups)
		av_timer_arm(&timer,
			     av_chaos_deadline(av_container(node, struct group, node)->due));
	av_unlock(&lock);
}

static struct group *begin_group(struct av_cq *cq, uint32_t qp_number)
{
	struct av_qp *qp = av_qp_get(qp_number);

	if (!qp)
		return NULL;
	enum av_liberty kind =
		qp->chaos->takes_any_receive ? AV_ANY_RECEIVE : AV_LATE_RECEIVE_ENTRY;
	uint64_t hold =
		av_load(&qp->state) == IBV_QPS_RTS ? av_chaos_hold(kind, NULL, "receive") : 0;
	struct group *group = hold ? malloc(sizeof(*group)) : NULL;

	av_qp_put(qp);
	if (!group)
		return NULL;
	*group = (struct group){
		.cq = cq, .qp_number = qp_number, .kind = kind, .due = av_chaos_now() + hold};
	av_lock(&lock);
	av_list_append(&groups, &group->node);
	av_unlock(&lock);
	av_timer_arm(&timer, av_chaos_deadline(group->due));
	return group;
}

bool av_chaos_keep_entry(struct av_cq *cq, const struct av_cqe *cqe)
{
	if (pushing || (!(cqe->wc.opcode & IBV_WC_RECV) && !cqe->wc.status) ||
	    (!av_chaos_has(AV_LATE_RECEIVE_ENTRY) && !av_chaos_has(AV_ANY_RECEIVE)))
		return false;
	struct group *group = find(cq, cqe->wc.qp_num, AV_NEVER);

	if (!group && (cqe->wc.status || !(group = begin_group(cq, cqe->wc.qp_num))))
		return false;
	struct av_cqe *entries =
		cqe->wc.status ? NULL
			       : reallocarray(group->entries, group->count + 1, sizeof(*entries));

	if (!entries) {
		push(group);
		return false;
	}
	group->entries = entries;
	entries[group->count++] = *cqe;
	return true;
}

void av_chaos_allow_any_receive(struct av_qp *qp)
{
	qp->chaos->takes_any_receive = true;
}

void av_chaos_entries_start(void)
{
	lock = (struct av_lock){0};
	av_list_init(&groups);
	timer = (struct av_timer){.expired = expired};
}
