/* The slow half of arguments.h. */
#include "api/verbs/arguments.h"

#include <stdio.h>
#include <string.h>

void av_report_null(const char *call, const char *names, unsigned position)
{
	char name[64];

	for (; position > 0; position--) {
		names += strcspn(names, ",");
		names += strspn(names, ", ");
	}
	(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(names, ","), names);
	av_fail_call(call, name, NULL_ARGUMENT, 0);
}
