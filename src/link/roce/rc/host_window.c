/* Charges each QP's packets in flight to its host's window, and gives out turns. */
#include "link/roce/rc/host_window.h"

#include "link/roce/rc/parts.h"

/* Many QPs together may need more than one QP's largest window to fill a long path. */
#define MAX_HOST_WINDOW (8 * AV_MAX_WINDOW)
/* While others wait, a turn has at most this many GSO runs. */
#define LONGEST_TURN 4
/* The smallest window gives one turn in this many round trips. */
#define SLOWEST_PACE 15

/*
 * Packets that stay unanswered stop counting, so that QPs whose peers have gone do not block the
 * rest. The timeout for that doubles until a round trip is measured again (Karn's rule), because
 * the packets may only be waiting in a long queue.
 */
#define LEAST_TIMEOUT (2 * AV_MILLISECOND)
#define MOST_DOUBLINGS 7
#define MOST_TIMEOUT (256 * AV_MILLISECOND)
/* After this many probes in vain a QP's peer has probably gone, and its probes are not charged. */
#define CHARGED_PROBES 3
/*
 * If the host is silent for this long, waiting QPs send without a turn, so that their timeouts run.
 * Any sooner, their packets would swamp a host that has only lost its CPU for a moment.
 */
#define LONGEST_SILENCE (500 * AV_MILLISECOND)
/* They look for that at multiples of this time, so that hundreds wake the engine only once. */
#define SILENCE_STEP (UINT64_C(1) << 26)
/* Many processes may share the host's socket, and each adds this much in a round trip. */
#define GROWTH_PER_ROUND_TRIP 1

void av_host_window_init(struct av_host_window *host, uint32_t capacity, uint32_t run)
{
	av_lock(&host->lock);
	av_window_init(&host->window, capacity);
	host->window.limit = MAX_HOST_WINDOW;
	host->window.growth = GROWTH_PER_ROUND_TRIP;
	host->in_flight = host->doublings = 0;
	host->run = run;
	host->window.least = AV_MAX(run / SLOWEST_PACE, 1);
	host->paced_until = 0;
	av_store(&host->turn_at, AV_NEVER);
	av_list_init(&host->waiting);
	av_unlock(&host->lock);
}

static uint64_t timeout_of(const struct av_host_window *host)
{
	uint64_t timeout = AV_MAX(av_window_timeout(&host->window, 0), LEAST_TIMEOUT);

	return AV_MAX(timeout, AV_MIN(timeout << host->doublings, MOST_TIMEOUT));
}

static uint32_t room_in(const struct av_host_window *host)
{
	uint32_t size = AV_MAX(host->window.size, host->run);

	return size - AV_MIN(size, host->in_flight);
}

/* A short GSO run costs as much as a whole one, so a turn waits for room for most of a run. */
static uint64_t next_turn_at(const struct av_host_window *host)
{
	if (av_list_empty(&host->waiting) || room_in(host) <= host->run / 2)
		return AV_NEVER;
	return host->paced_until;
}

uint32_t av_host_next_turn(struct av_host_window *host, uint64_t now)
{
	uint32_t number = 0;

	if (av_load(&host->turn_at) > now)
		return 0;
	av_lock(&host->lock);
	if (next_turn_at(host) <= now) {
		struct av_host_share *share =
			av_container(host->waiting.next, struct av_host_share, node);

		av_list_remove(&share->node);
		share->has_turn = true;
		number = share->qp_number;
	}
	av_store(&host->turn_at, next_turn_at(host));
	av_unlock(&host->lock);
	return number;
}

static bool others_wait(const struct av_host_share *share)
{
	const struct av_list *waiting = &share->host->waiting;

	return !av_list_empty(waiting) &&
	       (waiting->next != &share->node || waiting->prev != &share->node);
}

static uint32_t packets_to_charge(const struct av_flow *flow)
{
	const struct av_requester *requester = &flow->requester;
	uint64_t from = AV_MAX(requester->oldest, flow->share.uncharged_until);

	if (flow->halted || requester->probes > CHARGED_PROBES || requester->next <= from)
		return 0;
	return (uint32_t)(requester->next - from);
}

/*
 * Many senders may leave each less than one run of a small socket. Turns are then spaced out, so
 * that the window is what is in flight on average.
 */
static void pace(struct av_host_window *host, uint32_t acknowledged, uint64_t now)
{
	uint64_t size = host->window.size;

	if (size < host->run && !av_list_empty(&host->waiting))
		host->paced_until = AV_MAX(host->paced_until, now) +
				    host->window.round_trip * AV_MIN(acknowledged, host->run) *
					    (host->run - size) / (size * host->run);
}

static void adapt_window(struct av_host_share *share, uint32_t acknowledged, uint64_t now)
{
	struct av_host_window *host = share->host;
	struct av_window *window = &host->window;

	if (share->round_trip) {
		av_window_measured(window, share->round_trip);
		host->doublings = 0;
	}
	/* One overflow hits many QPs, so the window shrinks once in a round trip. */
	if (share->congested && now > host->shrunk_at + window->round_trip) {
		av_window_shrink(window);
		host->shrunk_at = now;
	}
	share->round_trip = 0;
	share->congested = false;
	if (!acknowledged)
		return;
	if (2 * host->in_flight >= window->size)
		av_window_acknowledged(window, AV_MIN(acknowledged, window->size));
	pace(host, acknowledged, now);
	host->silent_since = now;
	if (share->stalled_since)
		share->stalled_since = now; /* progress has restarted its timers */
}

/* With the host's lock: brings it up to date with the requester. */
static void update(struct av_flow *flow, uint64_t now)
{
	struct av_host_share *share = &flow->share;
	struct av_host_window *host = share->host;
	uint32_t acknowledged = (uint32_t)(flow->requester.oldest - share->oldest);
	uint32_t charge = packets_to_charge(flow);

	adapt_window(share, acknowledged, now);
	share->oldest = flow->requester.oldest;
	share->crowded = host->in_flight > share->charged || others_wait(share);
	share->timeout = timeout_of(host);
	if (charge && !host->in_flight && av_list_empty(&host->waiting))
		host->silent_since = now;
	if (!charge)
		share->charged_until = 0;
	else if (acknowledged || !share->charged)
		share->charged_until = now + share->timeout;
	host->in_flight += charge - share->charged;
	share->charged = charge;
}

uint32_t av_host_allowance(struct av_flow *flow, uint64_t now)
{
	struct av_host_share *share = &flow->share;
	struct av_host_window *host = share->host;
	uint32_t allowance = 0;

	if (!host)
		return UINT32_MAX;
	av_lock(&host->lock);
	update(flow, now);
	if (!share->crowded)
		allowance = UINT32_MAX;
	else if (!others_wait(share))
		allowance = room_in(host);
	else if (share->has_turn)
		allowance = AV_MIN(AV_MAX(room_in(host) / host->run, 1), LONGEST_TURN) * host->run;
	if (!allowance && flow->requester.next == flow->requester.oldest &&
	    now >= host->silent_since + LONGEST_SILENCE)
		allowance = 1;
	share->has_turn = false;
	av_unlock(&host->lock);
	return allowance;
}

void av_host_settle(struct av_flow *flow, uint64_t now)
{
	struct av_host_share *share = &flow->share;
	struct av_host_window *host = share->host;
	bool wants_turn = share->wants_turn && !flow->halted;

	/* A QP that only responds has nothing to tell. */
	if (!host || (!wants_turn && !share->waiting && !share->charged_until &&
		      share->oldest == flow->requester.frontier))
		return;
	av_lock(&host->lock);
	update(flow, now);
	if (wants_turn && !av_list_linked(&share->node))
		av_list_append(&host->waiting, &share->node);
	else if (!wants_turn && av_list_linked(&share->node))
		av_list_remove(&share->node);
	av_store(&host->turn_at, next_turn_at(host));
	share->silent_at = av_align_up(host->silent_since + LONGEST_SILENCE, SILENCE_STEP);
	av_unlock(&host->lock);
	share->waiting = wants_turn;
	if (!wants_turn || flow->requester.next != flow->requester.oldest)
		share->stalled_since = 0;
	else if (!share->stalled_since)
		share->stalled_since = now;
}

uint64_t av_host_deadline(const struct av_host_share *share)
{
	return share->stalled_since ? share->silent_at : share->charged_until ?: AV_NEVER;
}

void av_host_check_timers(struct av_flow *flow, uint64_t now)
{
	struct av_host_share *share = &flow->share;
	struct av_host_window *host = share->host;

	if (!share->charged_until || now < share->charged_until)
		return;
	share->uncharged_until = flow->requester.next;
	av_lock(&host->lock);
	if (host->doublings < MOST_DOUBLINGS && now >= host->doubled_at + timeout_of(host) / 2) {
		host->doublings++;
		host->doubled_at = now;
	}
	av_unlock(&host->lock);
}
