/* Datagrams for processes that are stopped: one list for each target QP, emptied by the engine. */
#include "link/local/backlog.h"

#include <stdlib.h>

/* For one target, and for all together. */
#define MOST_BYTES_EACH ((size_t)8 << 20)
#define MOST_BYTES ((size_t)64 << 20)
#define SHORTEST_PAUSE (200 * AV_MICROSECOND)
#define LONGEST_PAUSE (50 * AV_MILLISECOND)

struct copy {
	struct av_list node;
	struct av_local_datagram datagram;
	struct av_route route;
	struct ibv_sge sge;
	char bytes[];
};

struct backlog {
	struct av_list node, copies;
	uint32_t number, look;
	size_t bytes;
	uint64_t since, next_nudge; /* of the oldest copy's wait */
	struct av_remote remote;
};

static void retry(struct av_timer *expired);

/* The lock comes after a QP's. */
static struct av_lock lock;
static struct av_list backlogs = AV_LIST_INIT(backlogs);
static _Atomic size_t total_bytes;
static struct av_timer timer = {.expired = retry};

void av_backlog_after_fork(void)
{
	lock = (struct av_lock){0};
	av_list_init(&backlogs);
	av_store(&total_bytes, 0);
	timer = (struct av_timer){.expired = retry};
}

static struct backlog *find(uint32_t number)
{
	av_list_each(node, &backlogs)
		if (av_container(node, struct backlog, node)->number == number)
			return av_container(node, struct backlog, node);
	return NULL;
}

bool av_backlog_holds(uint32_t number)
{
	if (likely(!av_acquire(&total_bytes)))
		return false;
	av_lock(&lock);
	bool found = find(number);

	av_unlock(&lock);
	return found;
}

static bool append(uint32_t number, struct copy *copy)
{
	struct backlog *backlog = find(number);
	size_t size = sizeof(*copy) + copy->sge.length;

	if (av_load(&total_bytes) + size > MOST_BYTES)
		return false;
	if (!backlog && (backlog = calloc(1, sizeof(*backlog)))) {
		backlog->number = number;
		av_list_init(&backlog->copies);
		av_list_append(&backlogs, &backlog->node);
		av_timer_arm(&timer, av_now() + SHORTEST_PAUSE);
	}
	if (!backlog || backlog->bytes + size > MOST_BYTES_EACH)
		return false;
	av_list_append(&backlog->copies, &copy->node);
	backlog->look = 0; /* an earlier look cannot have seen the receive for this one */
	backlog->bytes += size;
	total_bytes += size;
	return true;
}

bool av_backlog_add(uint32_t number, const struct av_local_datagram *datagram,
		    struct av_cause *cause)
{
	uint32_t length = datagram->head.length;
	struct copy *copy = malloc(sizeof(*copy) + length);
	bool kept = false;

	av_refuse(cause, PEER_STOPPED, number, av_block_owner(number / AV_NUMBERS_PER_BLOCK));
	if (copy && av_buffers_copy_out(&datagram->payload, 0, copy->bytes, length, cause)) {
		copy->route = *datagram->route;
		copy->sge = (struct ibv_sge){(uintptr_t)copy->bytes, length, 0};
		copy->datagram = *datagram;
		copy->datagram.route = &copy->route;
		copy->datagram.payload =
			(struct av_buffers){.sges = &copy->sge, .count = 1, .is_inline = true};
		av_lock(&lock);
		kept = append(number, copy);
		av_unlock(&lock);
	}
	if (!kept)
		free(copy);
	return kept;
}

/* True if the copy is delivered, or dropped as an adapter would have dropped it. */
static bool settle(struct backlog *backlog, struct copy *copy, uint64_t now)
{
	struct av_remote *remote = &backlog->remote;
	bool looked = backlog->look && av_remote_has_looked(remote, &backlog->look);
	enum av_need need;
	struct av_cause cause;

	if (av_datagram_offer(&copy->datagram, remote, backlog->number, &need, &cause))
		return true;
	if (cause.code == AV_CAUSE_NO_RECEIVE) {
		if (need != AV_NEED_COLLECTION || looked)
			return true;
		av_remote_has_looked(remote, &backlog->look);
	} else if (cause.code != AV_CAUSE_PEER_STOPPED && cause.code != AV_NO_CAUSE) {
		return true;
	}
	if (!backlog->since)
		backlog->since = backlog->next_nudge = now;
	if (need == AV_NEED_COLLECTION && now >= backlog->next_nudge) {
		av_remote_nudge(remote);
		backlog->next_nudge = 2 * now - backlog->since;
	}
	return false;
}

static void drain(struct backlog *backlog, uint64_t now)
{
	av_list_each(node, &backlog->copies) {
		struct copy *copy = av_container(node, struct copy, node);

		if (!settle(backlog, copy, now)) {
			uint64_t pause = AV_MAX((now - backlog->since) / 2, SHORTEST_PAUSE);

			av_timer_arm(&timer, now + AV_MIN(pause, LONGEST_PAUSE));
			return;
		}
		backlog->since = 0;
		backlog->bytes -= sizeof(*copy) + copy->sge.length;
		total_bytes -= sizeof(*copy) + copy->sge.length;
		av_list_remove(node);
		free(copy);
	}
	av_remote_forget(&backlog->remote);
	av_list_remove(&backlog->node);
	free(backlog);
}

static void retry(struct av_timer *expired AV_UNUSED)
{
	uint64_t now = av_now();

	av_lock(&lock);
	av_list_each(node, &backlogs)
		drain(av_container(node, struct backlog, node), now);
	av_unlock(&lock);
}
