/* --pcap: a capture file of RoCEv2 packets, which all processes of a run append to. */
#pragma once

#include <sys/uio.h>

#include "wire/envelope.h"

#define AV_CAPTURE_MAX_PIECES 3

/* Opens the file, if --pcap names one. Returns 0, or an errno after one line on stderr. */
int av_capture_start(void);
bool av_capturing(void);

/* Records one packet, given as the pieces of its UDP payload. Any lock may be held. */
void av_capture_packet(const struct av_envelope *envelope, const struct iovec *pieces,
		       unsigned count);
