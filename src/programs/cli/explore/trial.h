/* Runs of the command under test, each in a fabric and a process group of its own. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define AV_MOST_JOBS 256

/* What is left of a run that has ended. The strings are allocated, and never NULL. */
struct av_trial {
	char *chaos;  /* its value of --chaos; empty if it had none */
	char *output; /* the end of what it printed */
	char *log;    /* see diag/chaos/log.h */
	int status;   /* as from wait */
	bool hung, traced;
	uint64_t duration;
};

struct av_trials {
	char **command;
	unsigned jobs;
	uint64_t timeout;
	unsigned long count; /* that have ended */
};

/* Takes over the signals that end a program: the runs are then killed and cleared away first. */
void av_trials_start(void);
unsigned av_trials_running(void);
/* Fewer than AV_MOST_JOBS may be running. If it fails, a timeline goes to trace, unless NULL. */
void av_trial_launch(const struct av_trials *trials, const char *chaos, const char *trace);
/* Waits until one has ended, or has been killed at its timeout. */
struct av_trial av_trial_await(struct av_trials *trials);
/* Kills those that still run. */
void av_trials_cancel(void);

void av_trial_free(struct av_trial *trial);

static inline bool av_trial_failed(const struct av_trial *trial)
{
	return trial->hung || trial->status;
}

/* Replaces the line of progress on stderr; an empty one clears it. */
void av_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Ends the command with a message if an allocation has failed. */
void *av_must_have(void *memory);
