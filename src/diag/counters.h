/* Port counters, which all processes of a fabric add to. The names are Linux's and mlx5's. */
#pragma once

#include "os/util.h"

enum av_counter {
	AV_XMIT_BYTES,
	AV_RCV_BYTES,
	AV_XMIT_PACKETS,
	AV_RCV_PACKETS,
	AV_XMIT_DISCARDS,
	AV_RCV_ERRORS,
	AV_LINK_DOWNED,
	AV_OUT_OF_BUFFER,
	AV_RNR_RETRY_ERRORS,
	AV_ACK_TIMEOUT_ERRORS,
	AV_REQUEST_ERRORS,
	AV_REQUEST_FLUSHES,
	AV_REQUEST_ACCESS_ERRORS,
	AV_REQUEST_INVALID_ERRORS,
	AV_RESPONDER_ERRORS,
	AV_RESPONDER_FLUSHES,
	AV_RESPONDER_LENGTH_ERRORS,
	AV_RESPONDER_ACCESS_ERRORS,
	AV_COUNTERS
};

/* After joining the fabric, and again after fork. Without it nothing is counted. */
void av_counters_start(void);
/* port is an av_port_id, and 0 is ignored. */
void av_count(unsigned port, enum av_counter counter, uint64_t amount);

/* The counter's file under the port's sysfs directory, and what that file says. */
const char *av_counter_path(enum av_counter counter);
uint64_t av_counter_value(unsigned port, enum av_counter counter);
/* Gives the value that it had. */
uint64_t av_counter_clear(unsigned port, enum av_counter counter);
