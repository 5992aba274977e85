/* Assertions on explanations. */
#include "diag/explained.h"

#include <stdio.h>
#include <string.h>

#define PREFIX "anyverbs: "
#define MESSAGE_TIMEOUT_MS 10000

static unsigned count_holding(const char *headline, const char *text)
{
	unsigned count = 0;

	for (const char *at = stderr_of(NULL); (at = strstr(at, PREFIX));) {
		at += strlen(PREFIX);
		const char *next = strstr(at, PREFIX), *found = strstr(at, text);

		count += !strncmp(at, headline, strlen(headline)) && found &&
			 (!next || found < next);
	}
	return count;
}

void expect_message(const char *headline, const char *format, ...)
{
	uint64_t deadline = now_ms() + MESSAGE_TIMEOUT_MS;
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	while (!count_holding(headline, text)) {
		if (now_ms() > deadline)
			fail_with("no message \"%s\" holds \"%s\"", headline, text);
		sleep_ms(2);
	}
}

unsigned count_messages(const char *headline)
{
	return count_holding(headline, "");
}

void expect_silence(void)
{
	assert_string_equal(stderr_of(NULL), "");
}

struct loop open_loop_as(struct setup a, struct setup b)
{
	struct loop loop = {open_endpoint_as(a), open_endpoint_as(b)};

	connect_locally(loop.a, loop.b);
	return loop;
}
