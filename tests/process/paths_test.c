/* Each of libc's ways to a file finds the device, and gives back the caller's own spelling. */
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "support/harness.h"

#define CLASS "/sys/class/infiniband"
#define DEVICE CLASS "/anyverbs0"
#define STATE DEVICE "/ports/1/state"

/* What _FORTIFY_SOURCE makes of readlinkat. */
ssize_t checked_readlinkat(int at, const char *path, char *target, size_t size,
			   size_t room) __asm__("__readlinkat_chk");

static void expect_active(FILE *state)
{
	char line[32];

	assert_non_null(state);
	assert_string_equal(fgets(line, sizeof(line), state), "4: ACTIVE\n");
	assert_ok(fclose(state));
}

TEST(glob__matches_ports)
{
	glob_t matches;

	assert_ok(glob(CLASS "/*/ports/*/state", 0, NULL, &matches));
	assert_int_equal(matches.gl_pathc, 2);
	assert_string_equal(matches.gl_pathv[0], STATE);
	globfree(&matches);
}

static int is_state(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return !strcmp(path, STATE) && !strcmp(path + place->base, "state") && place->level == 2 &&
	       type == FTW_F && S_ISREG(status->st_mode);
}

TEST(nftw__reaches_a_file)
{
	assert_int_equal(nftw(DEVICE "/ports", is_state, 8, FTW_PHYS), 1);
}

TEST(fts__reaches_a_file)
{
	FTS *walk = fts_open((char *[]){DEVICE "/ports", NULL}, FTS_PHYSICAL, NULL);
	const FTSENT *entry;

	while ((entry = fts_read(walk)) && strcmp(entry->fts_path, STATE) != 0)
		continue;
	assert_non_null(entry);
	expect_active(fopen(entry->fts_accpath, "r"));
	assert_ok(fts_close(walk));
}

TEST(scandirat__lists_the_device)
{
	struct dirent **entries;

	assert_int_equal(
		scandirat(open("/sys/class", O_PATH), "infiniband", &entries, NULL, alphasort), 3);
	assert_string_equal(entries[2]->d_name, "anyverbs0");
	for (int i = 0; i < 3; i++)
		free(entries[i]);
	free((void *)entries);
}

TEST(statfs__says_sysfs)
{
	struct statfs system;

	assert_ok(statfs(DEVICE, &system));
	assert_int_equal(system.f_type, SYSFS_MAGIC);
	assert_errno(statfs(CLASS "/absent", &system) < 0, ENOENT);
}

TEST(freopen__reads_and_may_not_write)
{
	expect_active(freopen(STATE, "r", fopen("/dev/null", "r")));
	assert_errno(!fopen(STATE, "w"), EACCES);
}

TEST(readlinkat__fortified_follows_the_class_link)
{
	char target[PATH_MAX] = "";

	assert_true(checked_readlinkat(AT_FDCWD, DEVICE, target, PATH_MAX - 1, PATH_MAX) > 0);
	assert_non_null(strstr(target, "/infiniband/anyverbs0"));
}

TEST(openat__starts_anywhere)
{
	expect_active(fdopen(openat(open("/sys", O_PATH), &STATE[strlen("/sys/")], O_RDONLY), "r"));
	assert_ok(chdir("/sys/class/net"));
	expect_active(fopen("../infiniband/anyverbs0/ports/1/state", "r"));
}
