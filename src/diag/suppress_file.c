/* Reads, matches and writes the lines of a suppression file. */
#include "diag/suppress_file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/names.h"
#include "os/descriptor.h"
#include "os/kept.h"
#include "os/say.h"

#define LARGEST_FILE (16 << 20)
#define NEAR_MISS 3
#define BLANKS " \t\r\f\v"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char *const keys[AV_SUPPRESS_KEYS] = {"function", "object", "file"};

struct reader {
	const char *path, *line_start;
	unsigned line_number;
};

/* Processes may share the open file, so this does not use its position. */
static const char *read_whole(int fd, char **text)
{
	struct stat status;

	if (fd < 0 || syscall(SYS_fstat, fd, &status))
		return strerror(errno);
	if (!S_ISREG(status.st_mode))
		return "it must be a regular file, since every process reads it";
	if (status.st_size > LARGEST_FILE)
		return "it is larger than 16 MiB";
	*text = calloc(1, (size_t)status.st_size + 1);

	long length = *text ? syscall(SYS_pread64, fd, *text, status.st_size, 0L) : -1;

	if (length < 0)
		return strerror(errno);
	return strlen(*text) == (size_t)length ? NULL : "it is not text in UTF-8";
}

static bool refuse(const struct reader *reader, const char *word, const char *problem,
		   const char *hint)
{
	av_say(AV_ERROR, "%s:%u:%zu: \"%.80s\" %s%s", reader->path, reader->line_number,
	       (size_t)(word - reader->line_start) + 1, word, problem, hint);
	return false;
}

bool av_suppression_has_code(const struct av_suppression *line, enum av_cause_code code)
{
	return !fnmatch(line->code, av_cause_name(code), 0);
}

static bool check_code(const struct reader *reader, const struct av_suppression *line)
{
	unsigned best = NEAR_MISS + 1;
	AV_TEXT(hint, 96);

	if (strpbrk(line->code, ":="))
		return refuse(reader, line->code, "is not a code; ",
			      "write CODE [function=NAME] [object=NAME] [file=NAME]");
	av_text_add(&hint, "`anyverbs explain` lists them");
	for (enum av_cause_code code = AV_NO_CAUSE + 1; code < AV_CAUSE_COUNT; code++) {
		if (av_suppression_has_code(line, code))
			return true;

		unsigned distance = av_word_distance(line->code, av_cause_name(code));

		if (distance < best) {
			best = distance;
			hint.length = 0;
			av_text_add(&hint, "did you mean \"%s\"?", av_cause_name(code));
		}
	}
	return refuse(reader, line->code, "is not a code; ", hint.data);
}

static bool read_pattern(const struct reader *reader, const char *word, struct av_suppression *line)
{
	size_t length = strcspn(word, "=");

	for (size_t key = 0; word[length] && key < AV_SUPPRESS_KEYS; key++) {
		if (length != strlen(keys[key]) || strncmp(word, keys[key], length) != 0)
			continue;
		if (!word[length + 1])
			return refuse(reader, word, "needs a name, ", "with no blank before it");
		if (line->patterns[key])
			return refuse(reader, word, "repeats its key; ",
				      "give it a line of its own");
		line->patterns[key] = word + length + 1;
		return true;
	}
	return refuse(reader, word, "is not one of ", "function=NAME, object=NAME and file=NAME");
}

/* Leaves line->code NULL if there is only a comment. */
static bool read_line(const struct reader *reader, char *text, struct av_suppression *line)
{
	char *rest;

	for (char *word = strtok_r(text, BLANKS, &rest); word && *word != '#';
	     word = strtok_r(NULL, BLANKS, &rest)) {
		bool first = !line->code;

		if (first)
			line->code = word;
		if (first ? !check_code(reader, line) : !read_pattern(reader, word, line))
			return false;
	}
	return true;
}

static bool read_lines(const char *path, struct av_suppressions *suppressions)
{
	char *rest = suppressions->text;
	struct reader reader = {.path = path};
	size_t most = 1;

	if (!strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		rest += strlen(BYTE_ORDER_MARK);
	for (const char *at = rest; (at = strchr(at, '\n')); at++)
		most++;
	suppressions->lines = calloc(most, sizeof(*suppressions->lines));
	if (!suppressions->lines)
		av_say(AV_ERROR, "--suppress %s: %m", path);
	for (char *text; suppressions->lines && (text = strsep(&rest, "\n"));) {
		struct av_suppression *line = &suppressions->lines[suppressions->count];

		reader.line_start = text;
		reader.line_number++;
		if (!read_line(&reader, text, line))
			return false;
		suppressions->count += line->code != NULL;
	}
	return suppressions->lines;
}

bool av_suppressions_read(const char *path, struct av_suppressions *suppressions)
{
	*suppressions = (struct av_suppressions){0};

	int fd = av_open_kept(path, O_RDONLY | O_NOCTTY | O_NONBLOCK, 0);
	const char *problem = read_whole(fd, &suppressions->text);

	av_close(fd);
	if (problem)
		av_say(AV_ERROR, "--suppress %s: %s", path, problem);
	else if (suppressions->text && read_lines(path, suppressions))
		return true;
	av_suppressions_free(suppressions);
	return false;
}

void av_suppressions_free(struct av_suppressions *suppressions)
{
	free(suppressions->lines);
	free(suppressions->text);
	*suppressions = (struct av_suppressions){0};
}

static bool fits(const char *pattern, const char *name)
{
	return !pattern || !fnmatch(pattern, name, 0);
}

/*
 * Where a source was compiled differs between machines, so any leading directories may be left out.
 */
static bool fits_path(const char *pattern, const char *path)
{
	while (!fits(pattern, path)) {
		path = strchr(path, '/');
		if (!path++)
			return false;
	}
	return true;
}

bool av_suppression_has_place(const struct av_suppression *line, const struct av_place *place)
{
	static const struct av_stack_frame unknown;

	for (unsigned i = 0; i < AV_MAX(place->count, 1U); i++) {
		const struct av_stack_frame *frame = place->count ? &place->frames[i] : &unknown;

		if (fits(line->patterns[AV_SUPPRESS_FUNCTION], frame->function) &&
		    fits(line->patterns[AV_SUPPRESS_OBJECT], frame->object) &&
		    fits_path(line->patterns[AV_SUPPRESS_FILE], frame->file))
			return true;
	}
	return false;
}

/* A byte that would end the word, or that patterns or terminals give a meaning, becomes `*`. */
static void add_pattern(struct av_text *text, enum av_suppress_key key, const char *name,
			size_t length)
{
	if (length)
		av_text_add(text, " %s=", keys[key]);
	for (size_t i = 0; i < length; i++) {
		unsigned char byte = (unsigned char)name[i];

		av_text_add(text, "%c",
			    byte <= ' ' || byte >= 0x7f || strchr("[\\", byte) ? '*' : byte);
	}
}

void av_text_add_suppression(struct av_text *text, enum av_cause_code code,
			     const struct av_place *place)
{
	av_text_add(text, "%s", av_cause_name(code));
	if (!place->count)
		return;

	const struct av_stack_frame *frame = place->frames;
	const char *version = strstr(frame->object, ".so.");

	add_pattern(text, AV_SUPPRESS_FUNCTION, frame->function, strlen(frame->function));
	add_pattern(text, AV_SUPPRESS_OBJECT, frame->object,
		    version ? (size_t)(version - frame->object) : strlen(frame->object));
	if (version)
		av_text_add(text, ".so*");
}
