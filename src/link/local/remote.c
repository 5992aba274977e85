/* From a queue number to its process, its record and its completion ring. */
#include "link/local/remote.h"

#include "topology/links.h"

static void drop_producer(struct av_remote *remote)
{
	if (remote->producer)
		av_producer_put(remote->producer);
	remote->producer = NULL;
}

void av_remote_forget(struct av_remote *remote)
{
	drop_producer(remote);
	if (remote->peer)
		av_peer_put(remote->peer);
	*remote = (struct av_remote){0};
}

static av_member_id owner_of(uint32_t number)
{
	return av_block_owner(number % (AV_NUMBER_MASK + 1) / AV_NUMBERS_PER_BLOCK);
}

void av_remote_greet(struct av_remote *remote, uint32_t number)
{
	av_member_id owner = owner_of(number);

	if (!remote->peer || remote->peer->id != owner) {
		av_remote_forget(remote);
		remote->peer = owner ? av_peer_get(owner) : NULL;
	}
	if (remote->number != number)
		remote->starved = false;
	remote->number = number;
}

static bool find_process(struct av_remote *remote, uint32_t number, enum av_need *need,
			 struct av_cause *cause)
{
	av_remote_greet(remote, number);
	enum av_peer_state state = remote->peer ? av_acquire(&remote->peer->state) : AV_PEER_GONE;

	if (state == AV_PEER_CONNECTING) {
		*need = AV_NEED_INTRODUCTION;
		return av_remote_busy(remote, cause);
	}
	remote->directory = state == AV_PEER_UP ? av_directory(remote->peer->arena) : NULL;
	if (remote->directory && av_remote_alive(remote))
		return true;
	if (!owner_of(number))
		return av_refuse(cause, PEER_UNKNOWN, number);
	return av_refuse(cause, PEER_EXITED, number, owner_of(number));
}

bool av_remote_find(struct av_remote *remote, uint32_t number, enum av_need *need,
		    struct av_cause *cause)
{
	if (likely(remote->known && remote->number == number &&
		   av_epoch(remote->peer) == remote->epoch && av_remote_alive(remote)))
		return true;
	remote->known = false;
	if (!find_process(remote, number, need, cause))
		return false;

	/* The epoch first: whatever is withdrawn after this reading raises it again. */
	remote->epoch = av_epoch(remote->peer);
	remote->record = av_record_find(remote->peer->arena, number);
	remote->memory = remote->receive_memory = remote->unmapped_receive_memory =
		(struct av_granted){0};
	remote->rq.record = NULL;
	remote->credit = 0;
	if (!remote->record)
		return av_refuse(cause, PEER_DESTROYED, number);
	remote->revocations = av_acquire(&remote->record->revocations);
	remote->incarnation = av_acquire(&remote->record->incarnation);

	enum av_record_kind kind = av_acquire(&remote->record->kind);

	if (kind == AV_RECORD_UNUSED)
		return av_refuse(cause, PEER_UNKNOWN, number);
	if (kind == AV_RECORD_DESTROYED)
		return av_refuse(cause, PEER_DESTROYED, number);
	/* A queue that is not running may change without a revocation, so it is not remembered. */
	enum ibv_qp_state state = av_acquire(&remote->record->state);

	if (kind == AV_RECORD_QP && !av_state_receives(state))
		return av_refuse(cause, PEER_STATE, number, state);
	remote->known = av_acquire(&remote->record->incarnation) == remote->incarnation;
	return remote->known;
}

bool av_remote_open(struct av_remote *remote, enum av_need *need, struct av_cause *cause)
{
	if (likely(remote->rq.record))
		return true;

	const struct av_record *record = remote->record;

	drop_producer(remote); /* first, or we would count as its second user */
	remote->producer = av_producer_get(remote->peer, record->cq, remote->number);
	remote->srq_number =
		av_load(&record->kind) == AV_RECORD_SRQ ? remote->number : record->srq_number;
	if (remote->producer && av_acquire(&remote->producer->ring) &&
	    av_rq_view_open(remote->peer->arena, record->rq, &remote->rq))
		return true;
	*need = AV_NEED_INTRODUCTION;
	return av_remote_busy(remote, cause);
}

void av_remote_nudge(const struct av_remote *remote)
{
	av_note_send(remote->peer,
		     &(struct av_note){.kind = AV_NOTE_COLLECT, .number = remote->number});
}

/* The count is odd during a look. *look is the odd value of the next look that begins. */
bool av_remote_has_looked(const struct av_remote *remote, uint32_t *look)
{
	if (!remote->rq.record)
		return false;
	uint32_t looks = av_acquire(&remote->rq.record->looks);

	if (!*look)
		*look = (looks + 1) | 1;
	return (int32_t)(looks - *look) > 0;
}

bool av_remote_check_path(const struct av_remote *remote, const struct av_port *source,
			  const struct av_route *route, struct av_cause *cause)
{
	av_port_id port = remote->record->port;

	if (av_load(&remote->record->kind) != AV_RECORD_QP)
		return av_refuse(cause, PEER_UNKNOWN, remote->number);
	if (!route->multicast && !av_route_leads_to(route, port))
		return av_refuse(cause, PEER_PORT, remote->number, route->dest_port, port);
	if (unlikely(av_link_changes()) && !av_path_check(source, av_port_by_id(port), cause))
		return false;
	if (!av_port_is_up(source))
		return av_refuse(cause, PORT_DOWN, source->id);
	if (av_load(&remote->directory->ports_down) & av_port_bit(port))
		return av_refuse(cause, PORT_DOWN, port);
	return true;
}

bool av_remote_enter_record(const struct av_remote *remote, struct av_hazard *slot)
{
	for (unsigned round = 0; round < 1000; round++) {
		uint32_t epoch = av_epoch(remote->peer);

		if (av_record_find(remote->peer->arena, remote->number) != remote->record ||
		    !av_state_receives(av_acquire(&remote->record->state)) ||
		    av_acquire(&remote->record->incarnation) != remote->incarnation)
			return false;
		if (av_hazard_enter(slot, remote->peer, epoch, remote->number, 0))
			return true;
	}
	return false;
}
