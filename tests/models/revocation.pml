/*
 * src/memory/access/hazard.h and sequence.h: one WRITE, to mapped pages or by CMA, against an owner
 * that first moves the pages and then revokes the key. The requester's plain stores wait in a store
 * buffer, and it may lose its CPU at any step, for a while or for good.
 *
 * Nothing lands after revocation, a WRITE that succeeded is in memory, and the owner finishes.
 */
#include "common.pml"

#define MUTANT_SECTION_PUBLISHED_WITHOUT_FENCE 1
#define MUTANT_EPOCH_NOT_READ_AGAIN 2
#define MUTANT_CUT_NOT_READ_IN_SEQUENCE 3
#define MUTANT_SEQUENCE_NOT_RESTARTED 4
#define MUTANT_CUT_NOT_READ_BEFORE_CMA 5
#define MUTANT_VECTOR_NOT_CLEARED 6
#define MUTANT_CPU_NOT_AWAITED 7
#define MUTANT_ENDLESS_TIMEOUT 8

mtype = { SECTION, DATA };
chan stores = [3] of { mtype, byte };

bool key_live = true, moving, aimed, in_kernel;
bool on_cpu = true, preempted;
byte epoch, section, cut;
byte slot;    /* the pages that the program sees */
bool written; /* what they hold */
bool revoked, succeeded;

inline land(target) {
	assert(!revoked);
	written = written || target == slot
}

proctype store_buffer() {
	byte value;
end:	do
	:: d_step { stores?SECTION, value -> section = value; value = 0 }
	:: d_step { stores?DATA, value -> land(value); value = 0 }
	od
}

/* A thread that is copying in the kernel does not count as off its CPU. */
inline preempt() {
	d_step { len(stores) == 0 && !in_kernel -> on_cpu = false; preempted = true }
}

proctype scheduler() {
end:	if
	:: preempt()
	:: skip -> goto over
	fi;
	if
	:: on_cpu = true
	:: skip -> goto over
	fi;
end2:	if
	:: preempt()
	:: skip -> goto over
	fi;
	if
	:: on_cpu = true
	:: skip
	fi;
over:	skip
}

inline store_in_sequence() {
	do
	:: d_step { preempted = false;
		    allowed = cut != number || mutant == MUTANT_CUT_NOT_READ_IN_SEQUENCE }
		if
		:: !allowed -> break
		:: atomic { allowed && (!preempted || mutant == MUTANT_SEQUENCE_NOT_RESTARTED) ->
			    stores!DATA, view; succeeded = true; break }
		:: allowed && preempted
		fi
	od
}

inline copy_by_kernel() {
	d_step { len(stores) == 0 -> aimed = true }
	if
	:: cut != number || mutant == MUTANT_CUT_NOT_READ_BEFORE_CMA ->
		in_kernel = true;
		allowed = aimed;
		if
		:: allowed -> d_step { land(slot); succeeded = true }
		:: else
		fi;
		in_kernel = false
	:: else
	fi
}

proctype requester(bool mapped) provided (on_cpu) {
	byte seen, view, number;
	bool allowed;

again:	seen = epoch;
	if
	:: !key_live -> goto done
	:: else
	fi;
	d_step { !moving -> view = slot; number++ }
	stores!SECTION, number;
	len(stores) == 0 || mutant == MUTANT_SECTION_PUBLISHED_WITHOUT_FENCE;
	if
	:: epoch != seen && mutant != MUTANT_EPOCH_NOT_READ_AGAIN
	:: else ->
		if
		:: mapped -> store_in_sequence()
		:: else -> copy_by_kernel()
		fi
	fi;
	stores!SECTION, 0;
	if
	:: !succeeded && number < 4 -> goto again
	:: else
	fi;
done:	skip
}

inline await_section() {
	epoch++;
	awaited = section;
	if
	:: !awaited || section != awaited
	:: awaited && mutant != MUTANT_ENDLESS_TIMEOUT ->
		if
		:: section == awaited ->
			cut = awaited;
			aimed = aimed && mutant == MUTANT_VECTOR_NOT_CLEARED;
			section != awaited || !on_cpu || mutant == MUTANT_CPU_NOT_AWAITED
		:: else
		fi
	fi
}

proctype owner() {
	byte awaited;
	bool contents;

	moving = true;
	await_section();
	contents = written;
	d_step { slot++; written = contents }
	moving = false;
	epoch++;

	key_live = false;
	await_section();
	revoked = true
}

init {
	atomic {
		read_mutant();
		if
		:: run requester(true)
		:: run requester(false)
		fi;
		run store_buffer(); run owner(); run scheduler()
	}
	timeout;
	assert(revoked);
	assert(!succeeded || written)
}
