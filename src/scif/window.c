/*
 * Only the owner changes its windows; either side looks them up without a lock. A hold is taken by
 * compare-and-swap while the window is open, and the owner reuses a window only after it has seen
 * it closed with no hold. So what is found and then held is true, and only a miss needs the
 * sequence lock to be sure.
 */
#include "scif/window.h"

#include <stdlib.h>
#include <string.h>

#include "memory/access/hazard.h"
#include "os/lock.h"
#include "scif/endpoint.h"
#include "scif/errors.h"

/* Offsets below this are the program's to choose, and those above are ours. */
#define FIRST_AUTOMATIC (UINT64_C(1) << 62)
#define OFFSET_LIMIT (UINT64_C(1) << 63)

static uint32_t count_of(const struct side *side)
{
	uint32_t count = av_acquire(&side->window_count);

	return AV_MIN(count, MAX_WINDOWS);
}

static struct window *ranked(struct side *side, uint32_t rank)
{
	return &side->windows[av_acquire(&side->by_offset[rank])];
}

static uint64_t start_of(const struct window *window)
{
	return av_acquire(&window->offset);
}

static uint64_t end_of(const struct window *window)
{
	return start_of(window) + av_acquire(&window->length);
}

static bool is_open(const struct window *window)
{
	return window->state & WINDOW_OPEN;
}

/* The rank of the first window that ends above the offset. */
static uint32_t rank_of(struct side *side, uint64_t offset)
{
	uint32_t low = 0, high = count_of(side);

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (end_of(ranked(side, middle)) <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool hold_if_covers(struct window *window, uint64_t offset)
{
	uint32_t state = av_load(&window->state);

	do
		if (!(state & WINDOW_OPEN))
			return false;
	while (!atomic_compare_exchange_weak(&window->state, &state, state + 1));
	if (start_of(window) <= offset && offset < end_of(window))
		return true;
	window->state--;
	return false;
}

static struct window *hold_window(const struct link *link, struct side *side, uint64_t offset)
{
	for (unsigned round = 0; !link_is_broken(link); av_back_off(&round)) {
		uint32_t version = av_acquire(&side->version);
		uint32_t rank = rank_of(side, offset);
		struct window *window = rank < count_of(side) ? ranked(side, rank) : NULL;

		if (window && hold_if_covers(window, offset))
			return window;
		if (version % 2 == 0 && version == av_acquire(&side->version))
			break;
	}
	return NULL;
}

static const uint16_t *indices_of(const struct held_range *range)
{
	return range->many ? range->many : range->few;
}

static bool add_to_range(struct held_range *range, const struct window *window)
{
	uint32_t count = range->count;

	if (count >= AV_COUNT(range->few) && count == av_power_of_two(count)) {
		uint16_t *grown = reallocarray(range->many, 2 * (size_t)count, sizeof(*grown));

		if (!grown)
			return false;
		if (!range->many)
			memcpy(grown, range->few, sizeof(range->few));
		range->many = grown;
	}
	(range->many ? range->many : range->few)[range->count++] =
		(uint16_t)(window - range->side->windows);
	return true;
}

void release_range(struct held_range *range)
{
	for (uint32_t i = 0; i < range->count; i++)
		range->side->windows[indices_of(range)[i]].state--;
	free(range->many);
	*range = (struct held_range){0};
}

static const char *owner_of(const struct link *link, const struct side *side)
{
	return side == link->mine ? "this endpoint" : "the peer";
}

static int explain_miss(const char *call, const struct link *link, const struct held_range *range,
			uint64_t at)
{
	const char *owner = owner_of(link, range->side);
	struct side *other = range->side == link->mine ? link->theirs : link->mine;
	uint32_t rank = rank_of(other, range->offset);

	if (link_is_broken(link))
		return link_report_reset(link, call);
	if (at > range->offset)
		return refuse_argument(call, owner, SCIF_PAST_WINDOW, range->offset, range->length,
				       at, range->offset + range->length - at);
	if (rank < count_of(other) && start_of(ranked(other, rank)) <= at && !count_of(range->side))
		return refuse_argument(call, owner, SCIF_WRONG_SIDE, at);
	return refuse_argument(call, owner, SCIF_NO_WINDOW, range->offset, range->length,
			       count_of(range->side));
}

int hold_range(const char *call, struct link *link, struct side *side, off_t offset, size_t length,
	       uint32_t protection, struct held_range *range)
{
	uint64_t at = (uint64_t)offset;
	int error = 0;

	*range = (struct held_range){.side = side, .offset = at, .length = length};
	while (!error && at - range->offset < length) {
		struct window *window = hold_window(link, side, at);

		if (!window) {
			error = explain_miss(call, link, range, at);
		} else if (range->count == MAX_WINDOWS || !add_to_range(range, window)) {
			window->state--;
			error = refuse_for_shortage(call, ENOMEM);
		} else if (protection & ~av_load(&window->protection)) {
			error = protection & ~av_load(&window->protection) & SCIF_PROT_WRITE
					? refuse_argument(call, owner_of(link, side),
							  SCIF_NOT_WRITABLE, start_of(window))
					: refuse_argument(call, owner_of(link, side),
							  SCIF_NOT_READABLE, start_of(window));
		} else {
			at = end_of(window);
		}
	}
	if (error)
		release_range(range);
	return error;
}

bool find_piece(const struct held_range *range, uint64_t skip, struct piece *piece)
{
	uint64_t at = range->offset + skip;
	uint32_t low = 0, high = range->count - 1;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (end_of(&range->side->windows[indices_of(range)[middle]]) <= at)
			low = middle + 1;
		else
			high = middle;
	}

	struct window *window = &range->side->windows[indices_of(range)[low]];
	uint64_t start = start_of(window), end = end_of(window);

	*piece = (struct piece){window, av_load(&window->range_id),
				av_load(&window->address) + (at - start),
				AV_MIN(end - at, range->length - skip)};
	return start <= at && at < end;
}

/* The rest is the owner's, under windows_lock. */

static void reap_locked(struct link *link, bool ignore_holds)
{
	struct side *side = link->mine;
	uint32_t count = count_of(side), kept = 0;

	if (!link->lingering_windows)
		return;
	link->lingering_windows = 0;
	for (uint32_t rank = 0; rank < count; rank++) {
		struct window *window = ranked(side, rank);
		uint32_t state = window->state;

		if (state & WINDOW_OPEN)
			continue;
		if (state && !ignore_holds)
			link->lingering_windows++;
		else
			av_deregister_range(atomic_exchange(&window->range_id, 0) % AV_MAX_RANGES);
	}
	side->version++;
	for (uint32_t rank = 0; rank < count; rank++)
		if (av_load(&ranked(side, rank)->range_id))
			av_release(&side->by_offset[kept++], av_load(&side->by_offset[rank]));
	av_release(&side->window_count, kept);
	side->version++;
}

static void close_window(struct link *link, struct window *window)
{
	if (atomic_fetch_and(&window->state, ~WINDOW_OPEN) & WINDOW_OPEN)
		link->lingering_windows++;
}

void close_all_windows(struct link *link)
{
	pthread_mutex_lock(&link->windows_lock);
	for (uint32_t rank = 0; rank < count_of(link->mine); rank++) {
		struct window *window = ranked(link->mine, rank);

		close_window(link, window);
		/* It stays pinned for a mapping's sake, but no copy may still be under way. */
		if (window->state)
			av_revoke(0, av_load(&window->range_id) % AV_MAX_RANGES);
	}
	pthread_mutex_unlock(&link->windows_lock);
}

bool reap_windows(struct link *link)
{
	pthread_mutex_lock(&link->windows_lock);
	reap_locked(link, link->peer->state == AV_PEER_GONE);

	bool none = !link->lingering_windows;

	pthread_mutex_unlock(&link->windows_lock);
	return none;
}

/* The first window in the way of a new one, or NULL. */
static struct window *obstacle(struct side *side, uint64_t offset, uint64_t length)
{
	uint32_t rank = rank_of(side, offset);

	return rank < count_of(side) && start_of(ranked(side, rank)) < offset + length
		       ? ranked(side, rank)
		       : NULL;
}

/* Offsets rise and are not reused, so that a stale one fails. */
static int choose_offset(const char *call, struct link *link, uint64_t length, uint64_t *offset)
{
	const struct window *other;

	*offset = AV_MAX(link->next_offset, FIRST_AUTOMATIC);
	while (length <= OFFSET_LIMIT - *offset && (other = obstacle(link->mine, *offset, length)))
		*offset = AV_MIN(end_of(other), OFFSET_LIMIT);
	if (length > OFFSET_LIMIT - *offset)
		return refuse_for_shortage(call, ENOSPC);
	link->next_offset = *offset + length;
	return 0;
}

static int check_offset(const char *call, struct link *link, uint64_t length, uint64_t offset)
{
	const struct window *other = obstacle(link->mine, offset, length);

	if (!other)
		return 0;
	if (is_open(other))
		return refuse(call, SCIF_OVERLAP, offset, length, start_of(other), other->length);
	return refuse(call, SCIF_LINGERS, offset, length, start_of(other));
}

static struct window *free_window(struct link *link)
{
	struct window *windows = link->mine->windows;
	/* Staying among the low indices keeps most of the file untouched. */
	uint32_t span = AV_MIN(2 * count_of(link->mine) + 1, MAX_WINDOWS);

	for (uint32_t step = 0; step < span; step++)
		if (!av_load(&windows[link->next_slot++ % span].range_id))
			return &windows[(link->next_slot - 1) % span];
	return NULL;
}

static void publish(struct side *side, struct window *window)
{
	uint32_t count = count_of(side), rank = rank_of(side, start_of(window));

	side->version++;
	for (uint32_t at = count; at > rank; at--)
		av_release(&side->by_offset[at], av_load(&side->by_offset[at - 1]));
	av_release(&side->by_offset[rank], (uint16_t)(window - side->windows));
	av_release(&side->window_count, count + 1);
	window->state = WINDOW_OPEN;
	side->version++;
}

static int open_window(const char *call, struct link *link, uint64_t address, uint64_t length,
		       uint64_t *offset, int protection, bool fixed)
{
	bool writable = protection & SCIF_PROT_WRITE;
	uint64_t bad_address = address;
	av_range_id range_id;

	if (link->mine->closed)
		return link_report_reset(link, call);
	reap_locked(link, false);

	struct window *window = count_of(link->mine) < MAX_WINDOWS ? free_window(link) : NULL;
	int error = fixed ? check_offset(call, link, length, *offset) : 0;

	if (error)
		return error;
	if (!window)
		return refuse(call, SCIF_WINDOW_COUNT, MAX_WINDOWS);
	error = av_register_range(address, length,
				  AV_RANGE_MUST_SHARE | (writable ? AV_RANGE_WRITABLE : 0),
				  &range_id, &bad_address);
	if (error == ENOMEM)
		return refuse_for_shortage(call, error);
	if (error)
		return refuse_argument(call, writable ? "writable" : "readable", SCIF_BAD_MEMORY,
				       address, length, bad_address);
	if (!fixed && (error = choose_offset(call, link, length, offset))) {
		av_deregister_range(range_id);
		return error;
	}
	av_release(&window->range_id, range_id);
	av_release(&window->protection, (uint32_t)protection);
	av_release(&window->address, address);
	av_release(&window->offset, *offset);
	av_release(&window->length, length);
	publish(link->mine, window);
	return 0;
}

static int check_registration(const char *call, void *address, size_t length, off_t offset,
			      int protection, int flags)
{
	const int access = SCIF_PROT_READ | SCIF_PROT_WRITE;

	if (protection & ~access)
		return refuse(call, SCIF_FLAGS, (unsigned)protection, access);
	if (flags & ~SCIF_MAP_FIXED)
		return refuse(call, SCIF_FLAGS, (unsigned)flags, SCIF_MAP_FIXED);
	if (check_pages(call, "addr", (uintptr_t)address, length))
		return EINVAL;
	if (!(flags & SCIF_MAP_FIXED))
		return 0;
	if (check_offset_range(call, offset, length))
		return EINVAL;
	return check_pages(call, "offset", (uint64_t)offset, length);
}

off_t scif_register(scif_epd_t epd, void *addr, size_t len, off_t offset, int prot, int map_flags)
{
	av_note_call_site();

	uint64_t chosen = (uint64_t)offset;
	struct link *link;
	int error = check_registration(__func__, addr, len, offset, prot, map_flags);

	if (error || (error = find_live_link(__func__, epd, CONFIRMED, &link)))
		return result_of(error);
	pthread_mutex_lock(&link->windows_lock);
	error = open_window(__func__, link, (uintptr_t)addr, len, &chosen, prot, map_flags);
	pthread_mutex_unlock(&link->windows_lock);
	link_put(link);
	return error ? result_of(error) : (off_t)chosen;
}

static int close_windows(const char *call, struct link *link, uint64_t offset, uint64_t length)
{
	struct side *side = link->mine;
	uint32_t first = rank_of(side, offset), end = first, open = 0;

	for (; end < count_of(side) && start_of(ranked(side, end)) < offset + length; end++) {
		const struct window *window = ranked(side, end);

		if (is_open(window) &&
		    (start_of(window) < offset || end_of(window) > offset + length))
			return refuse(call, SCIF_CUTS_WINDOW, offset, length, start_of(window),
				      window->length);
		open += is_open(window);
	}
	if (!open)
		return refuse_argument(call, owner_of(link, side), SCIF_NO_WINDOW, offset, length,
				       count_of(side));
	for (uint32_t rank = first; rank < end; rank++)
		close_window(link, ranked(side, rank));
	reap_locked(link, false);
	return 0;
}

int scif_unregister(scif_epd_t epd, off_t offset, size_t len)
{
	av_note_call_site();

	struct link *link;
	int error = check_pages(__func__, "offset", (uint64_t)offset, len);

	if (error || (error = check_offset_range(__func__, offset, len)) ||
	    (error = find_link(__func__, epd, CONFIRMED, &link)))
		return result_of(error);
	pthread_mutex_lock(&link->windows_lock);
	error = link_is_broken(link) ? link_note_reset(link, __func__)
				     : close_windows(__func__, link, (uint64_t)offset, len);
	pthread_mutex_unlock(&link->windows_lock);
	link_put(link);
	return result_of(error);
}
