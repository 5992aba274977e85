/*
 * src/device/receive.h: two senders claim the receives of a shared queue, whose owner posts each
 * again when it completes. One sender may stop or die.
 *
 * No receive has two holders or completes twice; the other sender delivers everything; and unless
 * a stopped sender holds it, every receive ends up on offer.
 */
#include "common.pml"

#define MUTANT_CLAIM_BY_PLAIN_STORE 1
#define MUTANT_ONLY_THE_WINNER_PASSES 2
#define MUTANT_CLAIMANT_LOST_WITH_ITS_TICKET 3
#define MUTANT_RECOVERY_BEFORE_DRAINING 4
#define MUTANT_RING_NO_LONGER_THAN_QUEUE 5

#define SLOTS 2
#define RING (mutant == MUTANT_RING_NO_LONGER_THAN_QUEUE -> SLOTS : SLOTS + 1)
#define VICTIM 1
#define SURVIVOR 2
#define MESSAGES(sender) (sender == VICTIM -> 1 : 4)

#define TICKET(position, slot) ((position + 1) << 3 | slot << 2)
#define POSITION(ticket) ((ticket >> 3) - 1)
#define SLOT(ticket) (ticket >> 2 & 1)
#define CLAIMANT(ticket) (ticket & 3)

byte tickets[SLOTS + 1], head, tail;
byte position_of[SLOTS], claimant_of[SLOTS]; /* the owner's notes */
chan rings[3] = [SLOTS] of { byte };
byte holder[SLOTS], delivered;

inline send(self) {
	byte sent, position, ticket;
	bool won, fresh = true;

	do
	:: sent < MESSAGES(self) ->
		/* A sender that finds nothing to claim tries again when something has changed. */
		d_step {
			head != position || tickets[position % RING] != ticket || fresh;
			position = head;
			fresh = false
		}
		ticket = tickets[position % RING];
		if
		:: POSITION(ticket) == position ->
			d_step {
				won = !CLAIMANT(ticket) && (tickets[position % RING] == ticket ||
							    mutant == MUTANT_CLAIM_BY_PLAIN_STORE);
				if
				:: won ->
					tickets[position % RING] = ticket | self;
					assert(!holder[SLOT(ticket)]);
					holder[SLOT(ticket)] = self
				:: else
				fi
			}
			d_step {
				if
				:: head == position && (won || mutant != MUTANT_ONLY_THE_WINNER_PASSES) ->
					head++
				:: else
				fi
			}
			if
			:: d_step { won -> rings[self]!SLOT(ticket); sent++; fresh = true }
			:: else
			fi
		:: else
		fi
	:: else -> break
	od
}

proctype victim() provided (fate == RUNNING) {
	send(VICTIM)
}

proctype survivor() {
	send(SURVIVOR)
}

inline offer() {
	old = tickets[tail % RING];
	d_step {
		if
		:: position_of[SLOT(old)] + RING == tail &&
		   mutant != MUTANT_CLAIMANT_LOST_WITH_ITS_TICKET ->
			claimant_of[SLOT(old)] = CLAIMANT(old)
		:: else
		fi;
		position_of[slot] = tail;
		claimant_of[slot] = 0;
		holder[slot] = 0;
		tickets[tail % RING] = TICKET(tail, slot);
		tail++;
		old = 0
	}
}

inline complete(from) {
	d_step {
		rings[from]?slot;
		assert(holder[slot] == from);
		delivered = delivered + (from == SURVIVOR)
	}
	offer()
}

proctype owner() {
	byte slot, old;
	bool mourned;

	for (slot : 0 .. SLOTS - 1) { offer() }
end:	do
	:: complete(VICTIM)
	:: complete(SURVIVOR)
	:: fate == DEAD && !mourned &&
	   (len(rings[VICTIM]) == 0 || mutant == MUTANT_RECOVERY_BEFORE_DRAINING) ->
		mourned = true;
		for (slot : 0 .. SLOTS - 1) {
			if
			:: (claimant_of[slot] -> claimant_of[slot]
					       : CLAIMANT(tickets[position_of[slot] % RING])) == VICTIM ->
				offer()
			:: else
			fi
		}
	od
}

#define ON_OFFER(slot) (!holder[slot] && position_of[slot] >= head && \
			POSITION(tickets[head % RING]) == head)
#define ACCOUNTED(slot) (ON_OFFER(slot) || (fate == STOPPED && holder[slot] == VICTIM))

init {
	atomic {
		read_mutant();
		run owner(); run victim(); run survivor(); run misfortune()
	}
	timeout;
	assert(delivered == MESSAGES(SURVIVOR));
	assert(ACCOUNTED(0) && ACCOUNTED(1))
}
