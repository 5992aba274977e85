/* Building text, and making strings safe for a terminal or for JSON. */
#include "diag/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/clock.h"

#define FIELD_INDENT 9
#define NARROWEST 40

static void add_formatted(struct av_text *text, const char *format, va_list arguments)
{
	size_t room = text->size - text->length;
	int length = vsnprintf(text->data + text->length, room, format, arguments);

	if (length > 0)
		text->length += AV_MIN((size_t)length, room - 1);
}

void av_text_add(struct av_text *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	add_formatted(text, format, arguments);
	va_end(arguments);
}

void av_text_add_line(struct av_text *text, const char *format, ...)
{
	va_list arguments;

	if (text->length)
		av_text_add(text, "\n");
	va_start(arguments, format);
	add_formatted(text, format, arguments);
	va_end(arguments);
}

/* The length of the printable UTF-8 character that begins here, or 0. */
static size_t printable_length(const unsigned char *at, size_t left)
{
	static const uint32_t least[] = {0, 0x20, 0xa0, 0x800, 0x10000};
	size_t length = *at < 0x80 ? 1 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
	uint32_t point = length == 1 ? *at : *at & 0x7fU >> length;

	if (length > left || (*at & 0xc0) == 0x80 || *at >= 0xf8)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (at[i] & 0x3f);
	}
	bool surrogate = point >= 0xd800 && point < 0xe000;

	return point < least[length] || point == 0x7f || point > 0x10ffff || surrogate ? 0 : length;
}

static void add_escaped(struct av_text *text, const char *string, size_t length, bool json)
{
	const unsigned char *bytes = (const unsigned char *)string;

	for (size_t at = 0, step; at < length; at += step ? step : 1) {
		step = printable_length(bytes + at, length - at);
		if (json && (bytes[at] == '"' || bytes[at] == '\\'))
			av_text_add(text, "\\%c", bytes[at]);
		else if (step)
			av_text_add(text, "%.*s", (int)step, string + at);
		else if (json && bytes[at] == '\n')
			av_text_add(text, "\\n");
		else if (json)
			av_text_add(text, "\\u%04x", bytes[at]);
		else
			av_text_add(text, "\\x%02x", bytes[at]);
	}
}

void av_text_add_plain(struct av_text *text, const char *string, size_t length)
{
	add_escaped(text, string, length, false);
}

void av_text_add_json(struct av_text *text, const char *string)
{
	av_text_add(text, "\"");
	add_escaped(text, string, strlen(string), true);
	av_text_add(text, "\"");
}

/* Integers only, because a program's locale may have another decimal point. */
static void add_scaled(struct av_text *text, uint64_t value, uint64_t unit, const char *name)
{
	unsigned tenths = (unsigned)(value % unit * 10 / unit);

	if (tenths && value / unit < 100)
		av_text_add(text, "%" PRIu64 ".%u %s", value / unit, tenths, name);
	else
		av_text_add(text, "%" PRIu64 " %s", value / unit, name);
}

void av_text_add_duration(struct av_text *text, uint64_t nanoseconds)
{
	if (nanoseconds >= AV_SECOND)
		add_scaled(text, nanoseconds, AV_SECOND, "s");
	else if (nanoseconds >= AV_MILLISECOND)
		add_scaled(text, nanoseconds, AV_MILLISECOND, "ms");
	else
		add_scaled(text, nanoseconds, AV_MICROSECOND, "us");
}

void av_text_add_size(struct av_text *text, uint64_t bytes)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
	size_t unit = 0;

	while (unit + 1 < AV_COUNT(units) && bytes >> 10 * (unit + 1))
		unit++;
	add_scaled(text, bytes, UINT64_C(1) << 10 * unit, units[unit]);
}

bool av_wants_colour(int fd)
{
	const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(fd) && !(refusal && *refusal) && terminal && strcmp(terminal, "dumb") != 0;
}

unsigned av_terminal_width(int fd)
{
	struct winsize size;

	return ioctl(fd, TIOCGWINSZ, &size) ? 0 : size.ws_col;
}

/* How much of a line goes on one row. */
static size_t row_length(const char *line, unsigned width)
{
	size_t length = strcspn(line, "\n");

	if (width < NARROWEST || length <= width - FIELD_INDENT)
		return length;
	const char *space = memrchr(line, ' ', width - FIELD_INDENT + 1);

	return space ? (size_t)(space - line) : strcspn(line, " \n");
}

void av_text_add_field(struct av_text *text, const char *label, const char *body, unsigned width)
{
	int padding = AV_MAX(FIELD_INDENT - 3 - (int)strlen(label), 1);

	av_text_add(text, "  %s:%*s", label, padding, "");
	for (;;) {
		size_t length = row_length(body, width);

		av_text_add_plain(text, body, length);
		av_text_add(text, "\n");
		if (!body[length] || !body[length + 1])
			return;
		body += length + 1;
		av_text_add(text, "%*s", FIELD_INDENT, "");
	}
}
