/*
 * src/memory/access/hazard.h: one WRITE, by the mapped or the attach way, against an owner that first moves
 * the pages and then revokes the key. The requester's plain stores wait in a store buffer.
 *
 * Nothing lands after revocation, a WRITE that succeeded is in memory, and the owner finishes.
 */
#include "common.pml"

#define MUTANT_SECTION_PUBLISHED_WITHOUT_FENCE 1
#define MUTANT_EPOCH_NOT_READ_AGAIN 2
#define MUTANT_CUT_NOT_READ_ON_LEAVING 3
#define MUTANT_CUT_NOT_READ_BEFORE_ATTACH 4
#define MUTANT_NO_MEMBARRIER 5
#define MUTANT_VECTOR_NOT_SPOILED 6
#define MUTANT_KERNEL_NOT_AWAITED 7
#define MUTANT_PAGES_STAY 8
#define MUTANT_ENDLESS_TIMEOUT 9

mtype = { SECTION, DATA };
chan stores = [3] of { mtype, byte };

bool key_live = true, moving, aimed, in_kernel;
byte epoch, section, cut;
byte plot;    /* the pages that the program sees */
bool written; /* what they hold */
bool revoked, succeeded;

inline land(target) {
	if
	:: target == plot -> assert(!revoked); written = true
	:: else
	fi
}

proctype store_buffer() {
	byte value;
end:	do
	:: d_step { stores?SECTION, value -> section = value; value = 0 }
	:: d_step { stores?DATA, value -> land(value); value = 0 }
	od
}

inline attach() {
	d_step { empty(stores) -> aimed = true }
	if
	:: cut != number || mutant == MUTANT_CUT_NOT_READ_BEFORE_ATTACH ->
		in_kernel = true;
		copied = aimed;
		if
		:: copied -> d_step { land(plot) }
		:: else
		fi;
		in_kernel = false
	:: else
	fi
}

/* A signal takes effect between system calls. */
proctype requester(bool mapped) provided (fate == RUNNING || in_kernel) {
	byte seen, view, number;
	bool copied;

again:	seen = epoch;
	if
	:: !key_live -> goto done
	:: else
	fi;
	d_step { !moving -> view = plot; number++; copied = false }
	stores!SECTION, number;
	len(stores) == 0 || mutant == MUTANT_SECTION_PUBLISHED_WITHOUT_FENCE;
	if
	:: epoch != seen && mutant != MUTANT_EPOCH_NOT_READ_AGAIN
	:: else ->
		if
		:: mapped -> stores!DATA, view; copied = true
		:: else -> attach()
		fi
	fi;
	stores!SECTION, 0;
	if
	:: copied && (cut != number || mutant == MUTANT_CUT_NOT_READ_ON_LEAVING) -> succeeded = true
	:: else ->
		if
		:: number < 4 -> goto again
		:: else
		fi
	fi;
done:	skip
}

inline await_section() {
	epoch++;
	awaited = section;
	if
	:: !awaited || section != awaited
	:: fate == DEAD && !in_kernel && len(stores) == 0
	:: awaited && mutant != MUTANT_ENDLESS_TIMEOUT ->
		if
		:: section == awaited ->
			cut = awaited;
			aimed = aimed && mutant == MUTANT_VECTOR_NOT_SPOILED;
			len(stores) == 0 || mutant == MUTANT_NO_MEMBARRIER;
			section != awaited || !in_kernel || mutant == MUTANT_KERNEL_NOT_AWAITED
		:: else
		fi
	fi
}

inline move_pages() {
	moving = true;
	await_section();
	contents = written;
	d_step { plot++; written = contents }
	moving = false;
	epoch++
}

proctype owner() {
	byte awaited;
	bool contents;

	move_pages();
	key_live = false;
	await_section();
	if
	:: section && section == cut && mutant != MUTANT_PAGES_STAY -> move_pages()
	:: else
	fi;
	revoked = true
}

init {
	atomic {
		read_mutant();
		if
		:: run requester(true)
		:: run requester(false)
		fi;
		run store_buffer(); run owner(); run misfortune()
	}
	timeout;
	assert(revoked);
	assert(!succeeded || written)
}
