/*
 * src/device/notify.c: a program arms its CQ, polls it until it is empty, and sleeps, while two
 * processes send. One of them may stop or die. A sender's plain stores wait in a store buffer. For
 * each message, a sender either fires the CQ itself or asks the engine.
 *
 * The program never sleeps for good on a message, unless its sender is stopped. Each signal has an
 * event, and each event has an entry that came after the arming.
 */
#include "common.pml"

#define MUTANT_SENDER_WITHOUT_FENCE 1
#define MUTANT_NO_COLLECTION_AFTER_ARMING 2
#define MUTANT_ONE_FLAG_FOR_ALL_SENDERS 3
#define MUTANT_NO_COLLECTION_ON_HANG_UP 4
#define MUTANT_ARMING_NOT_RENEWED 5
#define MUTANT_FIRES_FOR_COLLECTED_ENTRY 6
#define MUTANT_STORE_IN_PLACE_OF_SWAP 7
#define MUTANT_FIRED_WORD_IGNORED 8
#define MUTANT_NO_REPAIR 9

#define VICTIM 0
#define SURVIVOR 1
#define MESSAGES(sender) (sender == VICTIM -> 1 : 2)

#define DISARMED 0
#define ARMED 1
#define FIRED 2

byte buffered[2], produced[2], consumed[2], word, signals;
bool armed, ring, locked, note, timer, owes[2];
bool entry_since_arming;

/* The word's count is only ever compared, so it is enough to know who has the latest value. */
bool seen_latest[2], answered_latest[2];

#define FLAG(sender) (mutant == MUTANT_ONE_FLAG_FOR_ALL_SENDERS -> 0 : sender)

inline set_word(value) {
	word = value;
	seen_latest[VICTIM] = false; answered_latest[VICTIM] = false;
	seen_latest[SURVIVOR] = false; answered_latest[SURVIVOR] = false
}

proctype store_buffers() {
end:	do
	:: d_step { buffered[VICTIM] -> buffered[VICTIM]--; produced[VICTIM]++ }
	:: d_step { buffered[SURVIVOR] -> buffered[SURVIVOR]--; produced[SURVIVOR]++ }
	od
}

inline load_word(self) {
	saw = word;
	seen_latest[self] = true
}

/* av_producer_fire */
inline fire(self) {
	do
	:: saw == ARMED && (consumed[self] < sent || mutant == MUTANT_FIRES_FOR_COLLECTED_ENTRY) ->
		d_step {
			if
			:: seen_latest[self] || mutant == MUTANT_STORE_IN_PLACE_OF_SWAP ->
				set_word(FIRED); owes[self] = true; saw = FIRED
			:: else -> load_word(self)
			fi
		}
	:: else -> break
	od
}

/* answer_arming */
inline answer(self) {
	if
	:: d_step { owes[self] -> owes[self] = false; signals++; saw = 0; seen_latest[self] = false }
	:: d_step { !owes[self] -> load_word(self) }
		d_step {
			asks = (saw == ARMED || (saw == FIRED && mutant != MUTANT_FIRED_WORD_IGNORED)) &&
			       !(seen_latest[self] && answered_latest[FLAG(self)]);
			answered_latest[FLAG(self)] = answered_latest[FLAG(self)] ||
						      (asks && seen_latest[self]);
			saw = 0;
			seen_latest[self] = false
		}
		d_step { note = note || asks; asks = false }
	fi
}

inline send(self) {
	byte sent, saw;
	bool asks;

	do
	:: d_step { sent < MESSAGES(self) -> buffered[self]++; sent++ }
		d_step { !buffered[self] || mutant == MUTANT_SENDER_WITHOUT_FENCE -> load_word(self) }
		if
		:: fire(self)
		:: skip
		fi;
		answer(self)
	:: else -> break
	od
}

proctype victim() provided (fate == RUNNING) {
	send(VICTIM)
}

proctype survivor() {
	send(SURVIVOR)
}

/* replace_word, for an armed CQ */
inline replace_word(value) {
	if
	:: word == FIRED -> armed = false; timer = true
	:: else -> set_word(value); signals = signals + (value == FIRED)
	fi
}

inline drain(from) {
	if
	:: consumed[from] < produced[from] ->
		ring = true;
		entry_since_arming = true;
		consumed[from] = produced[from];
		if
		:: armed -> replace_word(FIRED); armed = false
		:: else
		fi
	:: else
	fi
}

inline collect() {
	drain(VICTIM);
	drain(SURVIVOR)
}

proctype engine() {
	bool mourned;

end:	do
	:: d_step { note -> note = false }
		d_step {
			!locked -> locked = true;
			if
			:: armed && mutant != MUTANT_ARMING_NOT_RENEWED -> replace_word(ARMED)
			:: else
			fi
		}
		d_step { collect(); locked = false }
	:: fate == DEAD && !buffered[VICTIM] && !mourned && mutant != MUTANT_NO_COLLECTION_ON_HANG_UP ->
		d_step { !locked -> drain(VICTIM); mourned = true }
	/* The channel's timer outlasts any sender that runs. */
	:: d_step {
		timer && owes[VICTIM] && fate != RUNNING && mutant != MUTANT_NO_REPAIR ->
		timer = false; owes[VICTIM] = false; signals++
	   }
	od
}

/* A program that knows the CQ to be empty may sleep straight after arming. */
proctype program() {
	do
	:: d_step { !locked -> locked = true; collect() }
		d_step { armed = true; entry_since_arming = false; set_word(ARMED) }
		d_step {
			if
			:: mutant != MUTANT_NO_COLLECTION_AFTER_ARMING -> collect()
			:: else
			fi;
			locked = false
		}
		if
		:: !ring
		:: d_step { !locked -> collect(); ring = false }
		fi;
		d_step { signals -> signals--; assert(word == FIRED && !signals) }
		d_step {
			!locked -> collect();
			assert(entry_since_arming);
			armed = false; timer = false; set_word(DISARMED)
		}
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
