/* The producer's ends of lanes: opening and closing them, room, and waking the consumer. */
#include "link/local/outlet.h"

#include <stdlib.h>

#include "memory/sections.h"
#include "os/engine.h"

#define CHECK_INTERVAL (10 * AV_MILLISECOND)

/* Guards each peer's list of outlets, which holds a reference to each, and the references. */
static struct av_lock outlets_lock;

static void check_outlets(struct av_timer *timer);
static struct av_timer check_timer = {.expired = check_outlets};

void av_outlets_after_fork(void)
{
	outlets_lock = (struct av_lock){0};
	check_timer = (struct av_timer){.expired = check_outlets};
}

static struct av_list *outlets_of(struct av_peer *peer)
{
	struct av_list *list = av_load(&peer->data[AV_SERVICE_LOCAL_LINK]);

	if (!list && (list = malloc(sizeof(*list)))) {
		av_list_init(list);
		av_release(&peer->data[AV_SERVICE_LOCAL_LINK], list);
	}
	return list;
}

static struct av_outlet *find(struct av_list *list, uint32_t cq_number)
{
	av_list_each(node, list)
		if (av_container(node, struct av_outlet, node)->cq_number == cq_number)
			return av_container(node, struct av_outlet, node);
	return NULL;
}

static struct av_outlet *create(struct av_list *list, const struct av_cq_record *cq,
				uint32_t cq_number)
{
	struct av_outlet *outlet = aligned_alloc(AV_CACHE_LINE, sizeof(*outlet));

	if (!outlet)
		return NULL;
	*outlet = (struct av_outlet){
		.cq = cq,
		.wakeable = cq->wakeable,
		.timestamps = cq->timestamps,
		.crowded_at = UINT32_MAX,
		.cq_number = cq_number,
		.references = 1,
	};
	av_list_append(list, &outlet->node);
	return outlet;
}

struct av_outlet *av_outlet_get(struct av_peer *peer, uint32_t cq_offset, uint32_t queue)
{
	const struct av_cq_record *cq = av_arena_at(peer->arena, cq_offset, sizeof(*cq));

	if (!cq)
		return NULL;
	uint32_t cq_number = cq->number;

	av_lock(&outlets_lock);
	struct av_list *list = outlets_of(peer);
	struct av_outlet *outlet = list ? find(list, cq_number) : NULL;
	bool fresh = list && !outlet && (outlet = create(list, cq, cq_number));
	bool shared = outlet && ++outlet->references > 2; /* one is the list's */

	av_unlock(&outlets_lock);
	if (shared) {
		atomic_store(&outlet->shared, true);
		av_await_own_sections();
	}
	if (fresh)
		av_note_send(peer, &(struct av_note){
					   .kind = AV_NOTE_OPEN, .number = queue, .cq = cq_number});
	return outlet;
}

void av_outlet_put(struct av_outlet *outlet)
{
	av_lock(&outlets_lock);
	bool last = !--outlet->references;

	av_unlock(&outlets_lock);
	if (last)
		free(outlet);
}

void av_outlet_on_lane(struct av_peer *peer, const struct av_note *note)
{
	struct av_lane *lane = av_arena_at(peer->arena, note->lane, sizeof(*lane));

	av_lock(&outlets_lock);
	struct av_list *list = outlets_of(peer);
	struct av_outlet *outlet = list ? find(list, note->cq) : NULL;

	if (outlet && !lane) {
		av_list_remove(&outlet->node);
	} else if (outlet && !av_load(&outlet->lane)) {
		av_release(&outlet->lane, lane);
	}
	av_unlock(&outlets_lock);
	if (outlet && !lane)
		av_outlet_put(outlet);
}

/* Whoever uses an outlet holds its peer, so none is in use. */
void av_outlets_free(struct av_peer *peer)
{
	struct av_list *list = av_acquire(&peer->data[AV_SERVICE_LOCAL_LINK]);

	if (!list)
		return;
	av_list_each(node, list)
		free(av_container(node, struct av_outlet, node));
	free(list);
}

bool av_outlet_find_room(struct av_outlet *outlet, uint32_t bytes_produced)
{
	struct av_lane *lane = av_load(&outlet->lane);
	uint32_t consumed = av_acquire(&lane->consumed), room = av_load(&lane->room);
	uint32_t backlog = av_load(&outlet->produced) - consumed;

	av_store(&outlet->streaming, av_load(&lane->streaming));
	outlet->bytes_limit = av_acquire(&lane->bytes_consumed) + AV_LANE_BYTES;
	if (backlog >= AV_LANE_ENTRIES || (int32_t)(outlet->bytes_limit - bytes_produced) < 0)
		return false;
	outlet->limit = consumed + AV_MAX(backlog + 1, AV_MIN(room, (uint32_t)AV_LANE_ENTRIES));
	for (uint32_t ahead = backlog;
	     av_load(&outlet->streaming) &&
	     ahead < AV_MIN(backlog + AV_LANE_AHEAD, outlet->limit - consumed);
	     ahead++)
		av_prefetch_to_write(&lane->entries[(consumed + ahead) % AV_LANE_ENTRIES]);
	/* An overrun raises its event even if nobody ever polls. */
	if (backlog >= room && outlet->crowded_at != consumed) {
		outlet->crowded_at = consumed;
		av_store(&outlet->crowded, true);
	}
	return true;
}

void av_outlet_start_checking(struct av_outlet *outlet)
{
	outlet->checking = true;
	outlet->carried_before = av_load(&outlet->produced) + 1;
	av_timer_arm(&check_timer, av_now() + CHECK_INTERVAL);
}

/* Whether bytes that were in the lane at the last check still are. Checking ends with the traffic.
 */
static bool is_overdue(struct av_outlet *outlet)
{
	bool overdue = false;

	av_lock(&outlet->lock);
	if (outlet->checking) {
		overdue = (int32_t)(outlet->carried_before -
				    av_acquire(&av_load(&outlet->lane)->consumed)) > 0;
		outlet->checking = outlet->carried != outlet->carried_before;
		outlet->carried_before = outlet->carried;
	}
	if (outlet->checking)
		av_timer_arm(&check_timer, av_now() + CHECK_INTERVAL);
	av_unlock(&outlet->lock);
	return overdue;
}

static void check_peer(struct av_peer *peer, void *argument AV_UNUSED)
{
	struct av_list *list = av_acquire(&peer->data[AV_SERVICE_LOCAL_LINK]);
	bool overdue = false;

	if (!list)
		return;
	av_lock(&outlets_lock);
	av_list_each(node, list)
		overdue |= is_overdue(av_container(node, struct av_outlet, node));
	av_unlock(&outlets_lock);
	if (overdue)
		av_note_send(peer, &(struct av_note){.kind = AV_NOTE_COLLECT});
}

static void check_outlets(struct av_timer *timer AV_UNUSED)
{
	av_peer_each(check_peer, NULL);
}

/* device/cq.c gives the ordering argument. */
static bool answers_arming(struct av_outlet *outlet, const struct av_entry_head *head)
{
	av_full_fence();
	uint32_t armed = av_load(&outlet->cq->armed);
	enum av_arm arm = armed & AV_ARM_MASK;

	if (arm == AV_DISARMED ||
	    (arm == AV_ARMED_SOLICITED && !(head->flags & (AV_ENTRY_SOLICITED | AV_ENTRY_FAILED))))
		return false;
	return av_load(&outlet->woken_for) != armed &&
	       atomic_exchange(&outlet->woken_for, armed) != armed;
}

void av_outlet_wake_slowly(struct av_outlet *outlet, struct av_peer *peer,
			   const struct av_entry_head *head)
{
	bool crowded = av_load(&outlet->crowded) && atomic_exchange(&outlet->crowded, false);

	if (crowded || (outlet->wakeable && answers_arming(outlet, head)))
		av_note_send(peer,
			     &(struct av_note){.kind = AV_NOTE_COLLECT, .number = head->number});
}
