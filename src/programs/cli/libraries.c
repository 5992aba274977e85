/* Finds our libraries, and puts them into LD_PRELOAD. */
#include "programs/cli/libraries.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/say.h"
#include "os/settings.h"
#include "os/util.h"

#define LIBRARY_DIRECTORY "/lib/anyverbs"
#define PRELOAD_SEPARATORS ": "

static const char *const libraries[] = {
	"libanyverbs.so", "libibverbs.so.1", "libibverbs.so",
	"libmlx5.so.1",   "libefa.so.1",     "libscif.so.0",
};

bool av_find_libraries(char directory[PATH_MAX])
{
	char prefix[PATH_MAX];

	if (!realpath("/proc/self/exe", prefix)) {
		av_say(AV_ERROR, "cannot find our libraries without /proc/self/exe: %m");
		return false;
	}
	for (int level = 0; level < 2; level++) {
		char *slash = strrchr(prefix, '/');

		if (slash)
			*slash = '\0';
	}
	if (snprintf(directory, PATH_MAX, "%s" LIBRARY_DIRECTORY, prefix) < PATH_MAX)
		return true;
	av_say(AV_ERROR, "the path of our libraries is too long");
	return false;
}

/* Also true for another installation's: two copies in one process would be two devices. */
static bool is_ours(const char *entry)
{
	const char *tail = strstr(entry, LIBRARY_DIRECTORY "/lib");

	return (tail && !strchr(tail + sizeof(LIBRARY_DIRECTORY), '/')) ||
	       strcmp(entry, AV_SANITIZER_RUNTIME) == 0;
}

static void write_foreign_entries(FILE *list)
{
	const char *inherited = getenv("LD_PRELOAD");
	char *copy = strdup(inherited ? inherited : ""), *rest = copy, *entry;

	while ((entry = strsep(&rest, PRELOAD_SEPARATORS)))
		if (*entry && !is_ours(entry))
			fprintf(list, ":%s", entry);
	free(copy);
}

static bool write_our_entry(FILE *list, const char *directory, const char *name)
{
	char path[PATH_MAX + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	if (access(path, R_OK) != 0) {
		av_say(AV_ERROR, "the installation is incomplete: \"%s\": %m", path);
		return false;
	}
	fprintf(list, ":%s", path);
	return true;
}

static bool write_entries(FILE *list, const char *directory)
{
	/* It must see each free() before another allocator or a sanitizer takes the call. */
	if (av_settings()->check && !write_our_entry(list, directory, "libanyverbs-heap.so"))
		return false;
	write_foreign_entries(list);
	for (size_t i = 0; i < AV_COUNT(libraries); i++)
		if (!write_our_entry(list, directory, libraries[i]))
			return false;
	if (*AV_SANITIZER_RUNTIME)
		fputs(":" AV_SANITIZER_RUNTIME, list);
	return true;
}

bool av_preload_libraries(void)
{
	char directory[PATH_MAX], *text;
	size_t size;

	if (!av_find_libraries(directory))
		return false;
	if (strpbrk(directory, PRELOAD_SEPARATORS)) {
		av_say(AV_ERROR,
		       "LD_PRELOAD cannot name \"%s\": move anyverbs to a path without spaces or colons",
		       directory);
		return false;
	}
	FILE *list = open_memstream(&text, &size);
	if (!list) {
		av_say(AV_ERROR, "cannot set LD_PRELOAD: %m");
		return false;
	}
	bool complete = write_entries(list, directory);
	fclose(list);
	if (complete)
		setenv("LD_PRELOAD", text + 1, 1);
	free(text);
	return complete;
}
