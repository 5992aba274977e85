/* Plain lines on stderr, for trouble that is not the failure of an operation. */
#pragma once

enum av_severity {
	AV_ERROR,
	AV_WARNING,
	AV_NOTE
};

/* Writes "anyverbs: SEVERITY: text\n" at once, with control characters escaped. Keeps errno. */
void av_say(enum av_severity severity, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
