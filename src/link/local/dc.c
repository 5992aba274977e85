/* A DCI on the local link: turning from one target to another. */
#include "link/local/connection.h"

/* Finding a target again is far dearer than a copy, so the last few are kept. */
void av_local_retarget(struct av_qp *qp)
{
	struct av_local_qp *connection = av_local_qp(qp);
	uint32_t number = qp->attr.dest_qp_num, place = connection->next_evicted;

	connection->fast = connection->engine_silent = false;
	if (connection->target.number == number)
		return;
	for (uint32_t i = 0; i < connection->other_count; i++)
		if (connection->others[i].number == number)
			place = i;
	if (connection->others[place].number != number)
		connection->next_evicted = (uint16_t)((place + 1) % connection->other_count);

	struct av_remote previous = connection->target;

	connection->target = connection->others[place];
	connection->others[place] = previous;
	connection->left_payloads |= connection->unplaced;
	connection->unplaced = false;
	connection->returning = connection->left_payloads;
}

/* Which of the ring's payloads are this DCI's is not kept, so all of them count. */
bool av_local_recall_payloads(struct av_local_qp *connection, struct av_cause *cause)
{
	struct av_remote *target = &connection->target;

	if (!av_remote_open(target, &connection->wait.need, cause))
		return false;
	av_lock(&target->producer->lock);
	connection->last_carried = target->producer->carried;
	av_unlock(&target->producer->lock);
	connection->unplaced = true;
	connection->returning = false;
	return true;
}
