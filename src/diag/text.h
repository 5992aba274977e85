/* Text built up in a caller's buffer. What does not fit is cut, and the rest stays terminated. */
#pragma once

#include "os/util.h"

struct av_text {
	char *data;
	size_t size, length;
};

/* Declares a text and its buffer. */
#define AV_TEXT(name, bytes)     \
	char name##_data[bytes]; \
	struct av_text name = av_text_in(name##_data, bytes)

static inline struct av_text av_text_in(char *buffer, size_t size)
{
	buffer[0] = '\0';
	return (struct av_text){buffer, size, 0};
}

void av_text_add(struct av_text *text, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* The same on a line of its own. */
void av_text_add_line(struct av_text *text, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* For strings that a user may have chosen: safe on a terminal, or as a quoted JSON string. */
void av_text_add_plain(struct av_text *text, const char *string, size_t length);
void av_text_add_json(struct av_text *text, const char *string);

/* As "250 ms" and as "1.5 MiB". */
void av_text_add_duration(struct av_text *text, uint64_t nanoseconds);
void av_text_add_size(struct av_text *text, uint64_t bytes);

/*
 * Whether to use colour on a descriptor: it is a terminal, and neither NO_COLOR nor TERM objects.
 */
bool av_wants_colour(int fd);
/* The width of the terminal behind a descriptor, or 0 if there is none. */
unsigned av_terminal_width(int fd);

/*
 * "  label: " and the body under it, with the body's lines indented alike and safe on a terminal.
 * Unless width is 0, longer lines are broken between words.
 */
void av_text_add_field(struct av_text *text, const char *label, const char *body, unsigned width);

AV_INLINE const char *av_plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}
