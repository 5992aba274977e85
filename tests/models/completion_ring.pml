/*
 * src/link/local/completion_ring.h: a producer that may stop or die, and a consumer, go round a ring's two
 * rings. Each message is its own number, repeated in as many bytes as it carries.
 *
 * Messages arrive whole, once and in order; all that were published arrive; and without a mishap
 * the ring never jams.
 */
#include "common.pml"

#define MUTANT_SEQUENCE_BEFORE_CONTENTS 1
#define MUTANT_CONSUMED_BEFORE_READING 2
#define MUTANT_ENTRIES_NOT_COUNTED 3
#define MUTANT_BYTES_NOT_COUNTED 4
#define MUTANT_SEQUENCE_AS_A_FLAG 5

#define ENTRIES 3
#define BYTES 4
#define MESSAGES 5

byte sequence[ENTRIES], length[ENTRIES], bytes[BYTES];
byte consumed, bytes_consumed;
byte published, delivered;

/* av_completion_ring_bytes */
inline place(count) {
	d_step {
		if
		:: count % BYTES + size > BYTES -> count = count + BYTES - count % BYTES
		:: else
		fi;
		at = count % BYTES;
		count = count + size
	}
}

inline publish() {
	d_step { sequence[position % ENTRIES] = position + 1; published = position + 1 }
}

proctype producer() provided (fate == RUNNING) {
	byte position, bytes_produced, size, at;

	do
	:: position < MESSAGES ->
		atomic { select (size : 0 .. 2) }
		place(bytes_produced);
		position - consumed < ENTRIES || mutant == MUTANT_ENTRIES_NOT_COUNTED;
		bytes_produced - bytes_consumed <= BYTES || mutant == MUTANT_BYTES_NOT_COUNTED;
		if
		:: mutant == MUTANT_SEQUENCE_BEFORE_CONTENTS -> publish()
		:: else
		fi;
		length[position % ENTRIES] = size;
		do
		:: d_step { size -> size--; bytes[at + size] = position + 1 }
		:: else -> break
		od;
		publish();
		position++
	:: else -> break
	od
}

inline release() {
	bytes_consumed = count;
	consumed = delivered + 1
}

proctype consumer() {
	byte count, size, at;

end:	do
	:: sequence[delivered % ENTRIES] == delivered + 1 ||
	   (mutant == MUTANT_SEQUENCE_AS_A_FLAG && sequence[delivered % ENTRIES]) ->
		size = length[delivered % ENTRIES];
		place(count);
		if
		:: mutant == MUTANT_CONSUMED_BEFORE_READING -> release()
		:: else
		fi;
		do
		:: d_step { size -> size--; assert(bytes[at + size] == delivered + 1) }
		:: else -> break
		od;
		release();
		d_step { delivered++; assert(delivered <= published) }
	od
}

init {
	atomic { read_mutant(); run producer(); run consumer(); run misfortune() }
	timeout;
	assert(delivered == published);
	assert(fate != RUNNING || delivered == MESSAGES)
}
