/* The names and classes of the liberties. */
#include "diag/chaos/liberty.h"

#include <string.h>

const struct av_liberty_info av_liberties[AV_LIBERTIES] = {
	[AV_NO_LIBERTY] = {"none", 0},
	[AV_LATE_START] = {"late-start", 'A'},
	[AV_EARLY_GATHER] = {"early-gather", 'A'},
	[AV_LATE_SAMPLE] = {"late-sample", 'A'},
	[AV_TORN_READ] = {"torn-read", 'A'},
	[AV_PARTIAL_WRITE] = {"partial-write", 'A'},
	[AV_SPLIT_ATOMIC] = {"split-atomic", 'A'},
	[AV_LATE_COMPLETION] = {"late-completion", 'A'},
	[AV_RESEND] = {"resend", 'A'},
	[AV_SHORT_POLL] = {"short-poll", 'A'},
	[AV_LATE_CM] = {"late-cm", 'A'},
	[AV_SLOW_CM_CALL] = {"slow-cm-call", 'A'},
	[AV_DEADLINES] = {"deadlines", 'A'},
	[AV_LATE_DMA] = {"late-dma", 'A'},
	[AV_RELAXED] = {"relaxed", 'B'},
	[AV_ANY_RECEIVE] = {"any-receive", 'B'},
	[AV_UNORDERED_WRITE] = {"unordered-write", 'C'},
	[AV_UNORDERED_READ] = {"unordered-read", 'C'},
	[AV_TORN_LINE] = {"torn-line", 'C'},
	[AV_EARLY_COMPLETION] = {"early-completion", 'C'},
	[AV_LATE_RECEIVE_ENTRY] = {"late-receive", 'C'},
	[AV_STRICT_ARMING] = {"strict-arming", 'C'},
	[AV_EARLY_DISCONNECT] = {"early-disconnect", 'C'},
	[AV_LOST_ACK] = {"lost-ack", 'C'},
	[AV_LOST_DATAGRAM] = {"lost-datagram", 'C'},
	[AV_UNORDERED_DATAGRAM] = {"unordered-datagram", 'C'},
};

enum av_liberty av_liberty_called(const char *name, size_t length)
{
	for (enum av_liberty kind = AV_LATE_START; kind < AV_LIBERTIES; kind++)
		if (strlen(av_liberties[kind].name) == length &&
		    !memcmp(av_liberties[kind].name, name, length))
			return kind;
	return AV_NO_LIBERTY;
}
