/* The connections of this process: finding one by either id, their timers, and their end. */
#include <errno.h>
#include <stdlib.h>

#include "cm/internal.h"
#include "cm/outages.h"
#include "os/engine.h"

#define BUCKETS 1024
/* The low bits of a local id name the process, which leaves 2^20 numbers. */
#define MAX_CONNECTIONS (1 << 19)
#define MAX_LINGERING 2048
#define LINGER_TIME (10 * AV_SECOND)
/* Each expiry looks at every timed connection, so it is batched. */
#define TIMER_GRAIN (10 * AV_MILLISECOND)

#define id_of(node, member) av_container(node, struct av_cm_id, member)

static struct av_list by_local_id[BUCKETS], by_remote_id[BUCKETS], timed, lingering;
static unsigned connection_count, lingering_count;
static uint32_t next_number, hash_key;
static struct av_timer timer;

static void on_timer(AV_UNUSED struct av_timer *expired)
{
	pthread_mutex_lock(&av_cm_lock);
	av_cm_expire(av_now());
	pthread_mutex_unlock(&av_cm_lock);
}

void av_cm_registry_reset(void)
{
	for (unsigned i = 0; i < BUCKETS; i++) {
		av_list_init(&by_local_id[i]);
		av_list_init(&by_remote_id[i]);
	}
	av_list_init(&timed);
	av_list_init(&lingering);
	connection_count = lingering_count = 0;
	next_number = av_cm_random();
	hash_key = av_cm_random() | 1;
	timer = (struct av_timer){.expired = on_timer};
}

/* Keyed, since other hosts choose their ids. */
static unsigned bucket(uint32_t number)
{
	return (uint32_t)(number * hash_key) / (UINT32_MAX / BUCKETS + 1);
}

struct av_cm_id *av_cm_with_local_id(uint32_t local_id)
{
	av_list_each(node, &by_local_id[bucket(local_id)]) {
		struct av_cm_id *id = id_of(node, connection.by_local_id);

		if (id->connection.local_id == local_id)
			return id;
	}
	return NULL;
}

struct av_cm_id *av_cm_find_local(const struct av_cm_transport *from, uint32_t local_id)
{
	struct av_cm_id *id = av_cm_with_local_id(local_id);

	return id && av_cm_same_remote(&id->connection.transport, from) ? id : NULL;
}

struct av_cm_id *av_cm_find_passive(const struct av_cm_transport *from, uint32_t remote_id)
{
	av_list_each(node, &by_remote_id[bucket(remote_id)]) {
		struct av_cm_id *id = id_of(node, connection.by_remote_id);

		if (id->connection.remote_id == remote_id &&
		    av_cm_same_remote(&id->connection.transport, from))
			return id;
	}
	return NULL;
}

int av_cm_register(struct av_cm_id *id, const struct av_cm_transport *transport, uint32_t remote_id)
{
	struct av_cm_connection *connection = &id->connection;
	uint32_t local_id;

	if (connection_count == MAX_CONNECTIONS)
		return ENOMEM;
	do
		local_id = next_number++ * AV_MAX_MEMBERS + av_fabric_self() % AV_MAX_MEMBERS;
	while (!local_id || av_cm_with_local_id(local_id));
	connection_count++;
	connection->local_id = local_id;
	connection->remote_id = remote_id;
	connection->passive = remote_id != 0;
	connection->transport = *transport;
	connection->receive_psn = av_cm_random() & 0xffffff;
	connection->resend_at = connection->deadline = AV_NEVER;
	if (transport->peer) {
		av_peer_hold(transport->peer);
		av_cm_note_peer_host(id);
	}
	av_list_append(&by_local_id[bucket(local_id)], &connection->by_local_id);
	if (connection->passive)
		av_list_append(&by_remote_id[bucket(remote_id)], &connection->by_remote_id);
	return 0;
}

static bool leave(struct av_list *node)
{
	bool linked = av_list_linked(node);

	if (linked)
		av_list_remove(node);
	return linked;
}

void av_cm_free(struct av_cm_id *id)
{
	struct av_cm_connection *connection = &id->connection;

	connection_count -= leave(&connection->by_local_id);
	lingering_count -= leave(&id->node);
	leave(&connection->by_remote_id);
	leave(&connection->timed);
	av_mad_set_parting(&connection->parting, NULL, NULL);
	if (connection->transport.peer)
		av_peer_put(connection->transport.peer);
	free(id);
}

void av_cm_retire(struct av_cm_id *id)
{
	if (!id->connection.local_id || id->connection.transport.peer) {
		av_cm_free(id);
		return;
	}
	av_list_append(&lingering, &id->node);
	lingering_count++;
	av_cm_schedule(id);
	if (lingering_count > MAX_LINGERING)
		av_cm_free(id_of(lingering.next, node));
}

void av_cm_each_connection(struct av_peer *peer, void (*visit)(struct av_cm_id *id))
{
	for (unsigned i = 0; i < BUCKETS; i++) {
		av_list_each(node, &by_local_id[i]) {
			struct av_cm_id *id = id_of(node, connection.by_local_id);

			if (id->connection.transport.peer == peer)
				visit(id);
		}
	}
}

void av_cm_schedule(struct av_cm_id *id)
{
	struct av_cm_connection *connection = &id->connection;

	if (av_list_linked(&id->node))
		connection->deadline = AV_MIN(connection->deadline, av_now() + LINGER_TIME);
	uint64_t due = AV_MIN(connection->resend_at, connection->deadline);

	if (due == AV_NEVER) {
		leave(&connection->timed);
		return;
	}
	if (!av_list_linked(&connection->timed))
		av_list_append(&timed, &connection->timed);
	/* A request that awaits its listener is due too soon for that. */
	bool exact = id->state == AV_CM_REQ_SENT && connection->allowance.since;

	av_timer_arm(&timer, exact ? due : due - due % TIMER_GRAIN + TIMER_GRAIN);
}

void av_cm_expire(uint64_t now)
{
	av_list_each(node, &timed) {
		struct av_cm_id *id = id_of(node, connection.timed);

		if (now >= id->connection.deadline && !id->owner) {
			av_cm_free(id);
			continue;
		}
		if (now >= id->connection.deadline)
			av_cm_time_out(id);
		else if (now >= id->connection.resend_at)
			av_cm_resend(id, now);
		av_cm_schedule(id);
	}
}
