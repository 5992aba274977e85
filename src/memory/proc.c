/* Small files and directories of /proc. Nothing here touches errno. */
#include "memory/proc.h"

#include <dirent.h>
#include <fcntl.h>

#include "os/raw_call.h"

bool av_starts_with(const char *text, const char *start)
{
	for (; *start; text++, start++)
		if (*text != *start)
			return false;
	return true;
}

uint64_t av_parse_number(const char **text, unsigned base)
{
	uint64_t number = 0;

	while (**text == ' ' || **text == '\t')
		++*text;
	for (;; ++*text) {
		unsigned digit = (unsigned)(**text - '0'), letter = (unsigned)(**text - 'a');

		if (digit >= 10 && (base == 10 || letter >= 6))
			return number;
		number = number * base + (digit < 10 ? digit : letter + 10);
	}
}

bool av_read_small_file(const char *path, char *text, size_t size)
{
	long fd = av_raw_call(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	long length = av_raw_call(SYS_read, fd, text, size - 1);

	av_raw_call(SYS_close, fd);
	text[AV_MAX(length, 0)] = '\0';
	return length > 0;
}

const char *av_own_status(void)
{
	static char status[64 << 10]; /* the list of groups comes early, and may be long */

	return av_read_small_file("/proc/thread-self/status", status, sizeof(status)) ? status : "";
}

uint64_t av_status_field(const char *status, const char *name)
{
	while (*status && !av_starts_with(status, name))
		status++;
	while (*status && *status++ != ':')
		continue;
	return av_parse_number(&status, 10);
}

bool av_each_number_in(int directory, bool (*visit)(int number, const char *name, void *argument),
		       void *argument)
{
	_Alignas(struct dirent64) char entries[1024];
	long size = av_raw_call(SYS_lseek, directory, 0, SEEK_SET);

	while (size >= 0 &&
	       (size = av_raw_call(SYS_getdents64, directory, entries, sizeof(entries))) > 0) {
		const struct dirent64 *entry;

		for (long at = 0; at < size; at += entry->d_reclen) {
			entry = (const struct dirent64 *)(entries + at);

			const char *digits = entry->d_name;

			if (*digits != '.' &&
			    !visit((int)av_parse_number(&digits, 10), entry->d_name, argument))
				return true;
		}
	}
	return size == 0;
}
