/* Plain lines on stderr. One write, and no stdio stream, so that lines of processes do not mix. */
#include "os/say.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/scratch.h"

#define TEXT_MAX 1024
#define ESCAPE_SIZE 4

/* C0, DEL, and either byte of a C1 control in UTF-8: terminals obey those too. */
static int is_control(const unsigned char *text, size_t at)
{
	unsigned char c = text[at];

	if (c == 0xc2)
		return text[at + 1] >= 0x80 && text[at + 1] < 0xa0;
	if (c >= 0x80 && c < 0xa0)
		return at > 0 && text[at - 1] == 0xc2;
	return c < ' ' || c == 0x7f;
}

void av_say(enum av_severity severity, const char *format, ...)
{
	static const char *const names[] = {"error", "warning", "note"};
	AV_SCRATCH(char, text, TEXT_MAX);
	AV_SCRATCH(char, line, 32 + TEXT_MAX * ESCAPE_SIZE);
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	if (vsnprintf(text, TEXT_MAX, format, arguments) >= TEXT_MAX)
		memcpy(text + TEXT_MAX - sizeof("..."), "...", sizeof("..."));
	va_end(arguments);

	size_t length = sprintf(line, "anyverbs: %s: ", names[severity]);
	for (size_t at = 0; text[at]; at++) {
		if (is_control((const unsigned char *)text, at))
			length += sprintf(line + length, "\\x%02x", (unsigned char)text[at]);
		else
			line[length++] = text[at];
	}
	line[length++] = '\n';

	/* Not write(): that is a cancellation point, and callers may hold locks. */
	while (syscall(SYS_write, STDERR_FILENO, line, length) < 0 && errno == EINTR)
		;
	errno = saved_errno;
}
