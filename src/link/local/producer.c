/* The producer's ends of rings: opening and closing them, room, and waking the consumer. */
#include "link/local/producer.h"

#include <stdlib.h>

#include "memory/access/sections.h"
#include "os/engine.h"

#define CHECK_INTERVAL (10 * AV_MILLISECOND)
#define FIRED_CHECK_INTERVAL (100 * AV_MILLISECOND)

/* Guards each peer's list of producers, which holds a reference to each, and the references. */
static struct av_lock producers_lock;

static void check_producers(struct av_timer *timer);
static struct av_timer check_timer = {.expired = check_producers};

void av_producers_after_fork(void)
{
	producers_lock = (struct av_lock){0};
	check_timer = (struct av_timer){.expired = check_producers};
}

static struct av_list *producers_of(struct av_peer *peer)
{
	struct av_list *list = av_load(&peer->data[AV_SERVICE_LOCAL_LINK]);

	if (!list && (list = malloc(sizeof(*list)))) {
		av_list_init(list);
		av_release(&peer->data[AV_SERVICE_LOCAL_LINK], list);
	}
	return list;
}

static struct av_producer *find(struct av_list *list, uint32_t cq_number)
{
	av_list_each(node, list)
		if (av_container(node, struct av_producer, node)->cq_number == cq_number)
			return av_container(node, struct av_producer, node);
	return NULL;
}

static struct av_producer *create(struct av_list *list, struct av_cq_record *cq, uint32_t cq_number)
{
	struct av_producer *producer = aligned_alloc(AV_CACHE_LINE, sizeof(*producer));

	if (!producer)
		return NULL;
	*producer = (struct av_producer){
		.cq = cq,
		.wakeable = cq->wakeable,
		.timestamps = cq->timestamps,
		.crowded_at = UINT32_MAX,
		.cq_number = cq_number,
		.references = 1,
	};
	av_list_append(list, &producer->node);
	return producer;
}

struct av_producer *av_producer_get(struct av_peer *peer, uint32_t cq_offset, uint32_t queue)
{
	struct av_cq_record *cq = av_arena_at(peer->arena, cq_offset, sizeof(*cq));

	if (!cq)
		return NULL;
	uint32_t cq_number = cq->number;

	av_lock(&producers_lock);
	struct av_list *list = producers_of(peer);
	struct av_producer *producer = list ? find(list, cq_number) : NULL;
	bool fresh = list && !producer && (producer = create(list, cq, cq_number));
	bool shared = producer && ++producer->references > 2; /* one is the list's */

	av_unlock(&producers_lock);
	if (shared) {
		atomic_store(&producer->shared, true);
		av_await_own_sections();
	}
	if (fresh)
		av_note_send(peer, &(struct av_note){
					   .kind = AV_NOTE_OPEN, .number = queue, .cq = cq_number});
	return producer;
}

static void destroy(struct av_producer *producer)
{
	av_wakeup_close(&producer->wakeup);
	free(producer);
}

void av_producer_put(struct av_producer *producer)
{
	av_lock(&producers_lock);
	bool last = !--producer->references;

	av_unlock(&producers_lock);
	if (last)
		destroy(producer);
}

void av_producer_on_ring(struct av_peer *peer, const struct av_note *note)
{
	struct av_completion_ring *ring = av_arena_at(peer->arena, note->ring, sizeof(*ring));

	av_lock(&producers_lock);
	struct av_list *list = producers_of(peer);
	struct av_producer *producer = list ? find(list, note->cq) : NULL;

	if (producer && !ring) {
		av_list_remove(&producer->node);
	} else if (producer && !av_load(&producer->ring)) {
		av_release(&producer->ring, ring);
	}
	av_unlock(&producers_lock);
	if (producer && !ring)
		av_producer_put(producer);
}

void av_producer_on_channel(struct av_peer *peer, const struct av_note *note, int fd)
{
	av_lock(&producers_lock);
	struct av_list *list = producers_of(peer);
	struct av_producer *producer = list ? find(list, note->cq) : NULL;

	if (producer)
		av_wakeup_open(&producer->wakeup, fd);
	av_unlock(&producers_lock);
}

/* Whoever uses a producer holds its peer, so none is in use. */
void av_producers_free(struct av_peer *peer)
{
	struct av_list *list = av_acquire(&peer->data[AV_SERVICE_LOCAL_LINK]);

	if (!list)
		return;
	av_list_each(node, list)
		destroy(av_container(node, struct av_producer, node));
	free(list);
}

bool av_producer_find_room(struct av_producer *producer, uint32_t bytes_produced)
{
	struct av_completion_ring *ring = av_load(&producer->ring);
	uint32_t consumed = av_acquire(&ring->consumed), room = av_load(&ring->room);
	uint32_t backlog = av_load(&producer->produced) - consumed;

	av_store(&producer->streaming, av_load(&ring->streaming));
	producer->bytes_limit = av_acquire(&ring->bytes_consumed) + AV_RING_BYTES;
	if (backlog >= AV_RING_ENTRIES || (int32_t)(producer->bytes_limit - bytes_produced) < 0)
		return false;
	producer->limit = consumed + AV_MAX(backlog + 1, AV_MIN(room, (uint32_t)AV_RING_ENTRIES));
	for (uint32_t ahead = backlog;
	     av_load(&producer->streaming) &&
	     ahead < AV_MIN(backlog + AV_RING_AHEAD, producer->limit - consumed);
	     ahead++)
		av_prefetch_to_write(&ring->entries[(consumed + ahead) % AV_RING_ENTRIES]);
	/* An overrun raises its event even if nobody ever polls. */
	if (backlog >= room && producer->crowded_at != consumed) {
		producer->crowded_at = consumed;
		av_store(&producer->crowded, true);
	}
	return true;
}

void av_producer_start_checking(struct av_producer *producer)
{
	producer->checking = true;
	producer->carried_before = av_load(&producer->produced) + 1;
	av_timer_arm(&check_timer, av_now() + CHECK_INTERVAL);
}

/* Whether bytes that were in the ring at the last check still are. Checks end with the traffic. */
static bool is_overdue(struct av_producer *producer)
{
	bool overdue = false;

	av_lock(&producer->lock);
	if (producer->checking) {
		overdue = (int32_t)(producer->carried_before -
				    av_acquire(&av_load(&producer->ring)->consumed)) > 0;
		producer->checking = producer->carried != producer->carried_before;
		producer->carried_before = producer->carried;
	}
	if (producer->checking)
		av_timer_arm(&check_timer, av_now() + CHECK_INTERVAL);
	av_unlock(&producer->lock);
	return overdue;
}

/* If the event is still not taken, its sender may have stopped before signalling it. */
static bool is_behind_lost_event(struct av_producer *producer)
{
	uint64_t word = atomic_exchange(&producer->others_fired, 0);

	return word && word == av_load(&producer->cq->armed);
}

static void check_peer(struct av_peer *peer, void *argument AV_UNUSED)
{
	struct av_list *list = av_acquire(&peer->data[AV_SERVICE_LOCAL_LINK]);
	bool overdue = false;

	if (!list)
		return;
	av_lock(&producers_lock);
	av_list_each(node, list) {
		struct av_producer *producer = av_container(node, struct av_producer, node);

		overdue |= is_overdue(producer);
		overdue |= is_behind_lost_event(producer);
	}
	av_unlock(&producers_lock);
	if (overdue)
		av_note_send(peer, &(struct av_note){.kind = AV_NOTE_COLLECT});
}

static void check_producers(struct av_timer *timer AV_UNUSED)
{
	av_peer_each(check_peer, NULL);
}

static bool is_armed_for(uint64_t word, uint8_t flags)
{
	return av_arm_state(word) == AV_ARMED_ANY ||
	       (av_arm_state(word) == AV_ARMED_SOLICITED &&
		flags & (AV_ENTRY_SOLICITED | AV_ENTRY_FAILED));
}

/* device/notify.c gives the ordering argument. */
void av_producer_fire(struct av_producer *producer, uint8_t flags, uint32_t position)
{
	av_full_fence();
	uint64_t word = av_acquire(&producer->cq->armed);

	while (is_armed_for(word, flags) && word & AV_SENDERS_FIRE &&
	       av_wakeup_is_open(&producer->wakeup) &&
	       (int32_t)(av_acquire(&av_load(&producer->ring)->consumed) - position) <= 0) {
		uint64_t fired = av_fired_at(av_now());

		if (atomic_compare_exchange_strong(&producer->cq->armed, &word, fired)) {
			av_store(&producer->answered, fired);
			atomic_fetch_add(&producer->signals_owed, 1);
			return;
		}
	}
}

/* Returns whether the consumer's engine has to collect for the entry. */
static bool answer_arming(struct av_producer *producer, uint8_t flags)
{
	uint32_t owed =
		av_load(&producer->signals_owed) ? atomic_exchange(&producer->signals_owed, 0) : 0;

	if (owed)
		return !av_wakeup_signal(&producer->wakeup, owed);
	uint64_t word = av_load(&producer->cq->armed);

	if (av_load(&producer->answered) == word)
		return false;
	if (av_arm_state(word) != AV_FIRED)
		return is_armed_for(word, flags) &&
		       atomic_exchange(&producer->answered, word) != word;
	av_store(&producer->answered, word);
	atomic_exchange(&producer->others_fired, word);
	av_timer_arm(&check_timer, av_now() + FIRED_CHECK_INTERVAL);
	return false;
}

static bool asks_for_wakeup(struct av_producer *producer)
{
	return !av_load(&producer->wakeup_wanted) &&
	       av_load(&producer->cq->armed) & AV_SENDERS_FIRE && av_wakeup_affordable() &&
	       !atomic_exchange(&producer->wakeup_wanted, true);
}

void av_producer_wake_slowly(struct av_producer *producer, struct av_peer *peer,
			     const struct av_entry_head *head)
{
	bool crowded = av_load(&producer->crowded) && atomic_exchange(&producer->crowded, false);
	bool waking = producer->wakeable && answer_arming(producer, head->flags);

	if (crowded || waking)
		av_note_send(peer, &(struct av_note){.kind = waking && asks_for_wakeup(producer)
								     ? AV_NOTE_WAKE
								     : AV_NOTE_COLLECT,
						     .number = head->number});
}
