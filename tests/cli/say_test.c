/* What av_say puts on stderr. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "os/say.h"

static const char *said(const char *text)
{
	static char line[8192];
	int ends[2], original = dup(STDERR_FILENO);

	assert_int_equal(pipe(ends), 0);
	dup2(ends[1], STDERR_FILENO);
	av_say(AV_WARNING, "%s", text);
	dup2(original, STDERR_FILENO);
	ssize_t length = read(ends[0], line, sizeof(line) - 1);
	assert_true(length > 0);
	line[length] = '\0';
	close(original);
	close(ends[0]);
	close(ends[1]);
	return line;
}

static void say__control_characters(void **state)
{
	(void)state;
	assert_string_equal(said("a\nb\033[2J\177\302\233"),
			    "anyverbs: warning: a\\x0ab\\x1b[2J\\x7f\\xc2\\x9b\n");
}

static void say__printable_utf8(void **state)
{
	(void)state;
	assert_string_equal(said("5 µs — ß"), "anyverbs: warning: 5 µs — ß\n");
}

static void say__overlong_text_of_control_characters(void **state)
{
	char text[5000] = "";

	(void)state;
	const char *line = said(memset(text, '\n', sizeof(text) - 1));
	assert_string_equal(line + strlen(line) - 8, "\\x0a...\n");
}

static void say__stderr_closed(void **state)
{
	int original = dup(STDERR_FILENO);

	(void)state;
	close(STDERR_FILENO);
	errno = EXDEV;
	av_say(AV_NOTE, "lost");
	int after = errno;
	dup2(original, STDERR_FILENO);
	close(original);
	assert_int_equal(after, EXDEV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(say__control_characters),
		cmocka_unit_test(say__printable_utf8),
		cmocka_unit_test(say__overlong_text_of_control_characters),
		cmocka_unit_test(say__stderr_closed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
