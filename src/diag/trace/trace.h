/* --trace: this process's events, as Perfetto's track events. Any lock may be held. */
#pragma once

#include "os/util.h"

/* Opens the file, if --trace names one. Returns 0, or an errno after one line on stderr. */
int av_trace_start(void);
void av_trace_forget(void);

/* Nothing below may be called unless this is set. */
extern bool av_tracing;

/* Names a track of this process. Slices on one must nest; tracks with one name are shown as one. */
typedef uint32_t av_track;

enum av_tracks {
	AV_TRACK_MESSAGES = 1,
	AV_TRACK_ASYNC_EVENTS,
	AV_TRACK_CM,
	AV_TRACK_FIRST_CQ = 1 << 24, /* plus its number */
	AV_TRACK_FIRST_SRQ = 2 << 24,
	AV_TRACK_FIRST_FREE = 3 << 24,
};

av_track av_trace_new_track(const char *name);
void av_trace_name_track(av_track track, const char *name);

/* One detail of an event: the text, or without one the number. The name is a constant. */
struct av_trace_detail {
	const char *name;
	uint64_t number;
	bool hexadecimal;
	const char *text;
};

#define AV_TRACE_MAX_DETAILS 10

enum av_trace_kind {
	AV_TRACE_BEGIN = 1,
	AV_TRACE_END,
	AV_TRACE_INSTANT
};

struct av_trace_event {
	enum av_trace_kind kind;
	av_track track;
	const char *name;     /* a constant, which the file holds only once */
	const char *own_name; /* or any other text */
	uint64_t time;        /* of av_trace_time; 0 for now */
	const void *site;     /* a kept site, or NULL */
	/*
	 * An arrow leads from the event that starts a number to the next that ends it; 0 is none.
	 */
	uint64_t starts[2], ends;
	const struct av_trace_detail *details;
	unsigned detail_count;
};

uint64_t av_trace_time(void);
/* Slow for the first event at a site. Keeps errno. */
void av_trace(const struct av_trace_event *event);

/* A number that is unlikely to be another process's. */
uint32_t av_trace_process(void);
