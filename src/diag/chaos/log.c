/*
 * Writes the lines for `anyverbs explore`. No descriptor is kept, since the program may close it.
 */
#include "diag/chaos/log.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/lock.h"
#include "os/scratch.h"

#define MOST_LINES 8192
#define LINE_BYTES 8192

struct line {
	const struct av_chaos_place *place, *other;
	enum av_liberty kind;
	enum av_chaos_fact fact;
};

bool av_chaos_logging;

static const char *log_path;
static struct av_lock lock;
static struct line *written; /* a hash table, at most half full */
static unsigned line_count;

void av_chaos_log_start(void)
{
	const char *path = secure_getenv(AV_CHAOS_LOG_VARIABLE);

	log_path = path && *path ? strdup(path) : NULL;
	written = log_path ? calloc(2 * (size_t)MOST_LINES, sizeof(*written)) : NULL;
	av_chaos_logging = written;
}

void av_chaos_append(const char *path, const struct av_text *text)
{
	int saved = errno, cancelling;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
	int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

	if (fd >= 0) {
		while (write(fd, text->data, text->length) < 0 && errno == EINTR)
			;
		close(fd);
	}
	pthread_setcancelstate(cancelling, NULL);
	errno = saved;
}

static bool is_new(struct line line)
{
	size_t i = ((uintptr_t)line.place * 31 + (uintptr_t)line.other) / 16 + line.kind;
	struct line *slot;

	av_lock(&lock);
	do
		slot = &written[i++ % (2 * (size_t)MOST_LINES)];
	while (slot->place && (slot->place != line.place || slot->other != line.other ||
			       slot->kind != line.kind || slot->fact != line.fact));

	bool added = !slot->place && line_count < MOST_LINES;

	if (added) {
		*slot = line;
		line_count++;
	}
	av_unlock(&lock);
	return added;
}

static void add_place(struct av_text *text, const struct av_chaos_place *place)
{
	av_text_add(text, "\t%s\t", place ? place->labels : "");
	for (const char *at = place ? place->stack : ""; *at; at++)
		av_text_add(text, "%c", *at == '\t' || *at == '\n' ? ' ' : *at);
}

void av_chaos_log(enum av_liberty kind, enum av_chaos_fact fact, const struct av_chaos_place *place,
		  const struct av_chaos_place *other)
{
	if (!av_chaos_logging || !place || !is_new((struct line){place, other, kind, fact}))
		return;
	AV_SCRATCH(char, bytes, LINE_BYTES);
	struct av_text text = av_text_in(bytes, LINE_BYTES);

	av_text_add(&text, "%s\t%u", av_liberties[kind].name, fact);
	add_place(&text, place);
	add_place(&text, other);
	av_text_add(&text, "\n");
	av_chaos_append(log_path, &text);
}

void av_chaos_log_forget(void)
{
	lock = (struct av_lock){0};
}
