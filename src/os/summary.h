/*
 * The counts behind `anyverbs run --summary` and --require-traffic. Each descendant adds to a file
 * that it maps, at the moment that something happens, so a process that is killed loses nothing.
 */
#pragma once

#include "os/util.h"

#define AV_SUMMARY_VARIABLE "ANYVERBS_SUMMARY_FILE"
#define AV_SUMMARY_ROWS 128

enum av_sum {
	AV_SUM_PROCESSES,
	AV_SUM_QPS,
	AV_SUM_REQUESTS, /* that succeeded */
	AV_SUM_REQUEST_BYTES,
	AV_SUM_WIRE_BYTES,     /* of those */
	AV_SUM_UNMAPPED_BYTES, /* of those: by CMA, a bounce buffer or a completion ring */
	AV_SUM_RECEIVES,
	AV_SUM_RECEIVED_BYTES,
	AV_SUM_TARGETS, /* QPs that were seen to have served a peer's requests */
	AV_SUM_ERRORS,  /* completions with a status other than success and flush */
	AV_SUMS
};

/* Threads take rows in turn, so that few share a cache line. */
struct av_summary {
	_Atomic uint32_t rows_taken;
	struct {
		AV_OWN_LINE _Atomic uint64_t sums[AV_SUMS];
	} rows[AV_SUMMARY_ROWS];
};

/* NULL unless a launcher above this process has asked for the counts. */
extern struct av_summary *_Atomic av_summary;

/* Maps the file of the nearest such launcher, if there is one. Idempotent. */
void av_summary_open(void);
/* The same, and counts this process, once. For each API, as it starts. */
void av_summary_join(void);
void av_summary_add(enum av_sum sum, uint64_t amount);

AV_INLINE void av_sum(enum av_sum sum, uint64_t amount)
{
	if (unlikely(av_acquire(&av_summary)))
		av_summary_add(sum, amount);
}

uint64_t av_summary_total(const struct av_summary *summary, enum av_sum sum);
bool av_summary_has_traffic(const struct av_summary *summary);
