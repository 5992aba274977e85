/*
 * src/device/cq.c: a program arms its CQ, polls it until it is empty, and sleeps, while two
 * processes send. One of them may stop or die. A sender's plain stores wait in a store buffer.
 *
 * The program never sleeps for good on a message, unless its sender is stopped.
 */
#include "common.pml"

#define MUTANT_SENDER_WITHOUT_FENCE 1
#define MUTANT_NO_COLLECTION_AFTER_ARMING 2
#define MUTANT_ONE_FLAG_FOR_ALL_SENDERS 3
#define MUTANT_NO_COLLECTION_ON_HANG_UP 4
#define MUTANT_ARMING_NOT_RENEWED 5

#define VICTIM 0
#define SURVIVOR 1
#define MESSAGES(sender) (sender == VICTIM -> 1 : 2)

byte buffered[2], produced[2], consumed[2];
bool armed, ring, locked, event, note;

/* The count of armings is only ever compared, so it is enough to know who has the latest value. */
bool seen_latest[2], woken_for_latest[2];

#define FLAG(sender) (mutant == MUTANT_ONE_FLAG_FOR_ALL_SENDERS -> 0 : sender)

proctype store_buffers() {
end:	do
	:: d_step { buffered[VICTIM] -> buffered[VICTIM]--; produced[VICTIM]++ }
	:: d_step { buffered[SURVIVOR] -> buffered[SURVIVOR]--; produced[SURVIVOR]++ }
	od
}

inline send(self) {
	byte sent;
	bool saw_armed;

	do
	:: d_step { sent < MESSAGES(self) -> buffered[self]++; sent++ }
		d_step {
			!buffered[self] || mutant == MUTANT_SENDER_WITHOUT_FENCE ->
			saw_armed = armed;
			seen_latest[self] = armed
		}
		if
		:: d_step {
			saw_armed && !(seen_latest[self] && woken_for_latest[FLAG(self)]) ->
			woken_for_latest[FLAG(self)] = seen_latest[self];
			saw_armed = false;
			seen_latest[self] = false
		   }
			note = true
		:: d_step {
			!saw_armed || !seen_latest[self] || woken_for_latest[FLAG(self)] ->
			saw_armed = false;
			seen_latest[self] = false
		   }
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

inline lock() {
	d_step { !locked -> locked = true }
}

inline publish(value) {
	d_step {
		armed = value;
		seen_latest[VICTIM] = false; woken_for_latest[VICTIM] = false;
		seen_latest[SURVIVOR] = false; woken_for_latest[SURVIVOR] = false
	}
}

inline drain(from) {
	d_step {
		if
		:: consumed[from] < produced[from] ->
			ring = true;
			consumed[from] = produced[from];
			event = event || armed;
			publish(false)
		:: else
		fi
	}
}

inline collect() {
	drain(VICTIM);
	drain(SURVIVOR)
}

proctype engine() {
	bool mourned;

end:	do
	:: d_step { note -> note = false }
		lock();
		if
		:: armed && mutant != MUTANT_ARMING_NOT_RENEWED -> publish(true)
		:: else
		fi;
		collect();
		locked = false
	:: fate == DEAD && !buffered[VICTIM] && !mourned && mutant != MUTANT_NO_COLLECTION_ON_HANG_UP ->
		lock();
		drain(VICTIM);
		d_step { mourned = true; locked = false }
	od
}

/* A program that knows the CQ to be empty may sleep straight after arming. */
proctype program() {
	do
	:: lock();
		collect();
		publish(true);
		if
		:: mutant != MUTANT_NO_COLLECTION_AFTER_ARMING -> collect()
		:: else
		fi;
		locked = false;
		if
		:: !ring
		:: lock(); collect(); d_step { ring = false; locked = false }
		fi;
		d_step { event -> event = false }
	od
}

#define SEEN(sender) (consumed[sender] == produced[sender])

init {
	atomic {
		read_mutant();
		run store_buffers(); run victim(); run survivor();
		run engine(); run program(); run misfortune()
	}
	timeout;
	assert(!ring && SEEN(SURVIVOR) && (SEEN(VICTIM) || fate == STOPPED))
}
