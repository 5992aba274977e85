/*
 * glob, ftw, nftw and fts open directories from inside libc, where our other calls are not used. A
 * walk of the device is made in its view, and reports the paths that the caller asked for.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "preload/interpose.h"
#include "preload/place.h"

typedef int glob_error(const char *path, int error);
typedef int glob_function(const char *pattern, int flags, glob_error *on_error, glob_t *matches);

static void *open_directory(const char *path)
{
	return opendir(path);
}

static struct dirent *read_directory(void *directory)
{
	return readdir(directory);
}

static void close_directory(void *directory)
{
	closedir(directory);
}

/* A brace or a wildcard can hide the device's name from any test of the pattern. */
static int glob_through_us(glob_function *next, const char *pattern, int flags,
			   glob_error *on_error, glob_t *matches)
{
	if (!matches || flags & GLOB_ALTDIRFUNC)
		return next(pattern, flags, on_error, matches);
	matches->gl_opendir = open_directory;
	matches->gl_readdir = read_directory;
	matches->gl_closedir = close_directory;
	matches->gl_stat = stat;
	matches->gl_lstat = lstat;

	int result = next(pattern, flags | GLOB_ALTDIRFUNC, on_error, matches);

	matches->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}

/* A root as the caller spelt it, and in the view. */
struct root {
	const char *given, *placed;
};

/* Writes the caller's name for a path under root->placed, and returns its length. */
static size_t respell(const struct root *root, const char *path, char name[PATH_MAX])
{
	const char *rest = path + strlen(root->placed);
	size_t length = strlen(root->given);

	if (*rest && root->given[length - 1] == '/')
		length--;
	(void)snprintf(name, PATH_MAX, "%.*s%s", (int)length, root->given, rest);
	return strlen(name);
}

typedef int ftw_visit(const char *path, const struct stat *status, int type);
typedef int nftw_visit(const char *path, const struct stat *status, int type, struct FTW *place);

/* The callbacks take no argument of ours. A visit may begin another walk, so each restores this. */
static AV_THREAD_LOCAL const struct tree_walk {
	struct root root;
	ftw_visit *old_visit;
	nftw_visit *visit;
} * current_walk;

static void begin_walk(struct tree_walk *walk, const char *placed)
{
	walk->root.placed = placed;
	current_walk = walk;
}

static int end_walk(int result)
{
	current_walk = NULL;
	return result;
}

static int visit_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	const struct tree_walk *walk = current_walk;
	AV_SCRATCH(char, name, PATH_MAX);
	size_t length = respell(&walk->root, path, name);

	while (length > 1 && name[length - 1] == '/')
		name[--length] = '\0';

	const char *slash = strrchr(name, '/');
	struct FTW respelt = {slash ? (int)(slash + 1 - name) : 0, place ? place->level : 0};
	int result = place ? walk->visit(name, status, type, &respelt)
			   : walk->old_visit(name, status, type);

	current_walk = walk;
	return result;
}

static int visit_old_entry(const char *path, const struct stat *status, int type)
{
	return visit_entry(path, status, type, NULL);
}

typedef int fts_order(const FTSENT **a, const FTSENT **b);
typedef FTS *fts_opener(char *const *paths, int options, fts_order *order);

/* An fts stream with a root in the view. Entries of this list are reused, and never freed. */
static struct stream {
	struct stream *next;
	_Atomic bool taken;
	FTS *_Atomic handle;
	struct root *roots; /* ends with an empty one */
	FTSENT *shown;      /* the entry whose path is `name` for now */
	char *real_path;
	unsigned short real_length;
	char name[PATH_MAX];
} * _Atomic streams;

static struct stream *take_stream(void)
{
	struct stream *stream;

	for (stream = streams; stream; stream = stream->next)
		if (!atomic_exchange(&stream->taken, true))
			return stream;
	stream = calloc(1, sizeof(*stream));
	if (stream) {
		stream->taken = true;
		for (stream->next = streams;
		     !atomic_compare_exchange_weak(&streams, &stream->next, stream);)
			;
	}
	return stream;
}

static void release_stream(struct stream *stream)
{
	for (struct root *root = stream->roots; root && root->given; root++)
		free((char *)root->given);
	free(stream->roots);
	stream->roots = NULL;
	stream->handle = NULL;
	stream->taken = false;
}

/* Replaces *path if it is the device's. One block holds both names. */
static bool add_root(struct root **root, char **path)
{
	AV_FIND_DEVICE_PATH(AT_FDCWD, *path);
	char *names;

	if (!placement)
		return true;
	if (asprintf(&names, "%s%c%s", *path, '\0', av_place_in_view(placement)) < 0)
		return false;
	*path = names + strlen(names) + 1;
	*(*root)++ = (struct root){names, *path};
	return true;
}

static FTS *open_stream(fts_opener *next, char *const *paths, int options, fts_order *order)
{
	bool may_be_ours = false;
	size_t count = 0;

	for (; paths && paths[count]; count++)
		may_be_ours |= av_may_lead_to_device(paths[count]);
	if (!may_be_ours)
		return next(paths, options, order);

	struct stream *stream = take_stream();

	if (!stream)
		return NULL;

	char **placed = calloc(count + 1, sizeof(*placed));
	struct root *root = stream->roots = calloc(count + 1, sizeof(*root));
	bool complete = placed && root;

	for (size_t i = 0; complete && i < count; i++) {
		placed[i] = paths[i];
		complete = add_root(&root, &placed[i]);
	}

	FTS *handle = complete ? next(placed, options, order) : NULL;

	free(placed);
	stream->handle = handle;
	if (!handle)
		release_stream(stream);
	return handle;
}

/* libc must find the entry as it left it. Returns NULL for a stream that is not ours. */
static struct stream *enter_stream(const FTS *handle, FTSENT **shown)
{
	struct stream *stream = handle ? streams : NULL;

	while (stream && stream->handle != handle)
		stream = stream->next;
	*shown = stream ? stream->shown : NULL;
	if (*shown) {
		(*shown)->fts_path = stream->real_path;
		(*shown)->fts_pathlen = stream->real_length;
		stream->shown = NULL;
	}
	return stream;
}

static FTSENT *show_entry(struct stream *stream, FTSENT *entry)
{
	if (!stream || !entry)
		return entry;

	const FTSENT *top = entry;

	while (top->fts_level > FTS_ROOTLEVEL)
		top = top->fts_parent;
	for (const struct root *root = stream->roots; root->given; root++) {
		if (strlen(root->placed) != top->fts_pathlen ||
		    strncmp(entry->fts_path, root->placed, top->fts_pathlen) != 0)
			continue;
		stream->shown = entry;
		stream->real_path = entry->fts_path;
		stream->real_length = entry->fts_pathlen;
		entry->fts_pathlen = (unsigned short)respell(root, entry->fts_path, stream->name);
		entry->fts_path = stream->name;
		break;
	}
	return entry;
}

/* Each of these also exists with 64 in its name, and means the same on a 64-bit machine. */
#define WITH_SUFFIX(x)                                                                        \
	AV_INTERPOSE(int, glob##x, const char *pattern, int flags, glob_error *on_error,      \
		     glob_t *matches)                                                         \
	{                                                                                     \
		return glob_through_us(AV_NEXT(glob##x), pattern, flags, on_error, matches);  \
	}                                                                                     \
	AV_INTERPOSE(int, ftw##x, const char *path, ftw_visit *visit, int descriptors)        \
	{                                                                                     \
		struct tree_walk walk = {.root.given = path, .old_visit = visit};             \
		AV_PLACE(AT_FDCWD, path);                                                     \
                                                                                              \
		if (!placement)                                                               \
			return AV_NEXT(ftw##x)(path, visit, descriptors);                     \
		begin_walk(&walk, path);                                                      \
		return end_walk(AV_NEXT(ftw##x)(path, visit_old_entry, descriptors));         \
	}                                                                                     \
	AV_INTERPOSE(int, nftw##x, const char *path, nftw_visit *visit, int descriptors,      \
		     int flags)                                                               \
	{                                                                                     \
		struct tree_walk walk = {.root.given = path, .visit = visit};                 \
		AV_PLACE(AT_FDCWD, path);                                                     \
                                                                                              \
		if (!placement)                                                               \
			return AV_NEXT(nftw##x)(path, visit, descriptors, flags);             \
		begin_walk(&walk, path);                                                      \
		return end_walk(AV_NEXT(nftw##x)(path, visit_entry, descriptors, flags));     \
	}                                                                                     \
	AV_INTERPOSE(FTS *, fts##x##_open, char *const *paths, int options, fts_order *order) \
	{                                                                                     \
		return open_stream(AV_NEXT(fts##x##_open), paths, options, order);            \
	}                                                                                     \
	AV_INTERPOSE(FTSENT *, fts##x##_read, FTS *handle)                                    \
	{                                                                                     \
		FTSENT *shown;                                                                \
		struct stream *stream = enter_stream(handle, &shown);                         \
                                                                                              \
		return show_entry(stream, AV_NEXT(fts##x##_read)(handle));                    \
	}                                                                                     \
	AV_INTERPOSE(FTSENT *, fts##x##_children, FTS *handle, int instruction)               \
	{                                                                                     \
		FTSENT *shown;                                                                \
		struct stream *stream = enter_stream(handle, &shown);                         \
		FTSENT *children = AV_NEXT(fts##x##_children)(handle, instruction);           \
                                                                                              \
		show_entry(stream, shown);                                                    \
		return children;                                                              \
	}                                                                                     \
	AV_INTERPOSE(int, fts##x##_close, FTS *handle)                                        \
	{                                                                                     \
		FTSENT *shown;                                                                \
		struct stream *stream = enter_stream(handle, &shown);                         \
                                                                                              \
		if (stream)                                                                   \
			release_stream(stream);                                               \
		return AV_NEXT(fts##x##_close)(handle);                                       \
	}

WITH_SUFFIX()
WITH_SUFFIX(64)
