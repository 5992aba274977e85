/* The C++ runtime demangles. What it gives is often too long to read, and is shortened here. */
#include "diag/demangle.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPERATOR "operator"

static char *(*demangle)(const char *symbol, char *buffer, size_t *size, int *status);

/* A program that has the runtime linked in statically does not export it. */
static void find_demangler(void)
{
	void *runtime = NULL;

	demangle = dlsym(RTLD_DEFAULT, "__cxa_demangle");
	if (!demangle)
		runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
	if (runtime)
		demangle = dlsym(runtime, "__cxa_demangle");
}

/* The length of an operator's name that begins here, whose brackets need not match; or 0. */
static size_t operator_length(const char *at)
{
	if (strncmp(at, OPERATOR, strlen(OPERATOR)) != 0)
		return 0;

	size_t length = strlen(OPERATOR) + strspn(at + strlen(OPERATOR), "<>=-");

	return length + (at[length] == ' ');
}

/* Also drops what follows them: const, or [clone .cold]. */
static void drop_parameters(char *name)
{
	char *end = strrchr(name, ')');
	int depth = 0;

	for (char *at = end; at && at > name; at--) {
		depth += (*at == ')') - (*at == '(');
		if (!depth) {
			*at = '\0';
			return;
		}
	}
}

/* Only a template has one in its symbol. It ends at the last space outside all brackets. */
static char *skip_return_type(char *name)
{
	char *start = name;
	int depth = 0;

	for (char *at = name; *at; at++) {
		size_t length = operator_length(at);

		if (length && !depth)
			break;
		if (length)
			at += length - 1;
		else if (*at == ' ' && !depth && strncmp(at, " const::", strlen(" const::")) != 0)
			start = at + 1;
		else
			depth += !!strchr("<({[", *at) - !!strchr(">)}]", *at);
	}
	return start;
}

static void drop_template_arguments(char *name)
{
	char *out = name;
	int depth = 0;

	for (const char *at = name; *at;) {
		size_t length = operator_length(at);

		if (length) {
			memmove(out, at, depth ? 0 : length);
			out += depth ? 0 : length;
			at += length;
			continue;
		}

		char letter = *at++;

		depth -= letter == '>' && depth;
		if (!depth)
			*out++ = letter;
		depth += letter == '<';
	}
	*out = '\0';
}

static void copy_start(char *name, size_t size, const char *text)
{
	if (snprintf(name, size, "%s", text) >= (int)size)
		memcpy(name + size - sizeof("..."), "...", sizeof("..."));
}

void av_shorten_function(char *name, size_t size, char *full)
{
	drop_parameters(full);
	full = skip_return_type(full);
	if (strlen(full) >= size)
		drop_template_arguments(full);
	copy_start(name, size, full);
}

void av_function_name(char *name, size_t size, const char *symbol)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	char *full = NULL;
	int status;

	if (!strncmp(symbol, "_Z", strlen("_Z"))) {
		pthread_once(&once, find_demangler);
		full = demangle ? demangle(symbol, NULL, NULL, &status) : NULL;
	}
	if (full)
		av_shorten_function(name, size, full);
	else
		copy_start(name, size, symbol);
	free(full);
}
