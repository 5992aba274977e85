/* Joining the fabric, and leaving it behind in a forked child. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ipc/allocator.h"
#include "ipc/arena.h"
#include "ipc/connection.h"
#include "ipc/handshake.h"
#include "ipc/roster.h"
#include "os/descriptor.h"
#include "os/fork.h"
#include "os/say.h"
#include "os/valgrind.h"
#include "os/wakeup.h"

static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool joined;

/* It cannot shrink, so no process can cause a SIGBUS in another. -1 with errno. */
static int create_shared_file(const char *name, uint64_t size)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) {
		errno = EFBIG; /* ftruncate would raise SIGXFSZ */
		return -1;
	}

	int fd = av_descriptor_claim(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING),
				     AV_FD_MEMORY);

	if (fd >= 0 &&
	    (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL)))
		av_descriptor_drop(&fd, AV_FD_MEMORY);
	return fd;
}

static int failed(const char *step, int error)
{
	if (error)
		av_say(AV_ERROR, "cannot %s: %s", step, strerror(error));
	return error;
}

static int open_for_peers(void)
{
	av_own_arena_fd = create_shared_file("anyverbs-arena", AV_ARENA_SIZE);

	int error = av_own_arena_fd < 0 ? errno : av_allocator_start(av_own_arena_fd);

	if (error)
		return failed("map a sparse shared file of 4 GiB (see ulimit -v, -f and -n)",
			      error);

	int pages_fd = create_shared_file("anyverbs-pages", 0);

	error = pages_fd < 0 ? errno : av_handshake_start(pages_fd);
	return failed("listen for other processes in the fabric",
		      error ? error : av_roster_announce());
}

static int join(void)
{
	int error = av_roster_enter();

	av_wakeup_prepare();
	if (!error)
		error = failed("start the device's thread", av_engine_start());
	pthread_mutex_lock(&av_connections_lock);
	if (!error)
		error = open_for_peers();
	if (error) {
		av_handshake_forget();
		av_allocator_stop();
		av_roster_leave();
	}
	pthread_mutex_unlock(&av_connections_lock);
	return error;
}

int av_fabric_join(void)
{
	int cancel_state;

	if (joined)
		return 0;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&joining);

	int error = joined ? 0 : join();

	joined = !error;
	pthread_mutex_unlock(&joining);
	pthread_setcancelstate(cancel_state, NULL);
	return error;
}

bool av_fabric_lost(void)
{
	return joined && !av_descriptor_is_ours(av_own_arena_fd, AV_FD_MEMORY);
}

static void in_child(void)
{
	av_allocator_forget();
	av_handshake_forget();
	av_roster_forget();
	av_descriptor_drop_sockets();
	joined = false;
	pthread_mutex_init(&av_connections_lock, NULL);
	pthread_mutex_init(&joining, NULL);
}

__attribute__((constructor)) static void install_fork_handlers(void)
{
	static const struct av_fork_handlers handlers = {.child = in_child};

	av_on_fork(AV_FORK_FABRIC, &handlers);
}

/* valgrind warns of ranges that are still muted. The engine would then trip over the arenas. */
__attribute__((destructor)) static void unmute_arenas(void)
{
	if (!av_valgrind(AV_VALGRIND_IS_RUNNING, 0, 0))
		return;
	av_engine_retire();
	av_valgrind(AV_VALGRIND_UNMUTE_RANGE, 0, UINT64_MAX);
}
