/* What the calls on all objects share. */
#include "api/kverbs/objects.h"

#include <stdio.h>
#include <stdlib.h>

int check_pointers(const char *call, const char *names, const void *const *pointers, size_t count)
{
	char name[32];

	for (size_t i = 0; i < count; i++) {
		if (likely(!IS_ERR_OR_NULL(pointers[i])))
			continue;
		for (size_t skipped = 0; skipped < i; skipped++)
			names = strchr(names, ',') + 2;
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(names, ","), names);
		if (!pointers[i])
			return -av_fail_call(call, name, NULL_ARGUMENT, 0);
		return -av_fail_call(call, name, ERROR_POINTER, (uint64_t)-PTR_ERR(pointers[i]));
	}
	return 0;
}

void *abandon(void *object)
{
	int error = errno ? errno : ENOMEM;

	free(object);
	return ERR_PTR(-error);
}

int dispose(void *object, int error)
{
	if (!error)
		free(object);
	return -error;
}
