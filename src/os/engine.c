/* The engine thread: an epoll loop, with one timerfd for all timers. */
#include "os/engine.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/fork.h"
#include "os/lock.h"
#include "os/say.h"
#include "os/sparse.h"
#include "os/timer_heap.h"
#include "os/util.h"

enum {
	BATCH = 32,
	FEWEST_WATCHES = 4096 /* whole pages of any size */
};

/*
 * An event carries the descriptor and the serial, so one that outlives its watcher is recognised.
 */
struct watch {
	struct av_watcher *watcher;
	uint32_t serial;
	bool in_poll_set;
};

/* Nothing is allocated under this lock, because fork and the munmap hook wait for it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t callback_returned = PTHREAD_COND_INITIALIZER;
static struct engine {
	int poll_fd, timer_fd;
	bool has_thread, asleep;
	uint32_t shift;      /* a thread that finds another value here has been replaced */
	const void *running; /* the watcher or timer whose callback runs now */
	struct av_timer *timers;
	uint64_t alarm;        /* what the timerfd is set to */
	uint64_t pass_time;    /* timers up to this time belong to the current pass */
	struct watch *watches; /* by descriptor */
	size_t watch_count;
	uint32_t last_serial;
} engine = {.poll_fd = -1, .timer_fd = -1};

static AV_THREAD_LOCAL bool on_engine;
static AV_THREAD_LOCAL uint64_t awake_until;

bool av_on_engine_thread(void)
{
	return on_engine;
}

static void close_descriptors(void)
{
	av_descriptor_drop(&engine.poll_fd, AV_FD_POLL);
	av_descriptor_drop(&engine.timer_fd, AV_FD_TIMER);
	av_unmap_sparse(engine.watches, engine.watch_count * sizeof(*engine.watches));
	engine.watches = NULL;
	engine.watch_count = 0;
	engine.alarm = 0;
}

static int open_descriptors(void)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};

	engine.poll_fd = av_descriptor_claim(epoll_create1(EPOLL_CLOEXEC), AV_FD_POLL);
	engine.timer_fd =
		av_descriptor_claim(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), AV_FD_TIMER);
	if (engine.poll_fd >= 0 && engine.timer_fd >= 0 &&
	    !epoll_ctl(engine.poll_fd, EPOLL_CTL_ADD, engine.timer_fd, &event))
		return 0;

	int error = errno;

	close_descriptors();
	return error;
}

static void run_engine(void *argument);

/*
 * Opens what is missing. A thread asleep on closed descriptors cannot be woken, so it is replaced.
 * Starting one allocates, so the lock is dropped for that.
 */
static int start_afresh(void)
{
	if (engine.poll_fd >= 0)
		av_say(AV_WARNING,
		       "the program has closed the device's descriptors, so this process no longer hears from others");
	close_descriptors();
	if (engine.asleep) {
		engine.asleep = engine.has_thread = false;
		engine.shift++;
	}

	int error = open_descriptors();

	if (!error && !engine.has_thread) {
		void *shift = av_pointer(engine.shift);

		engine.has_thread = true;
		pthread_mutex_unlock(&lock);
		error = av_start_own_thread("anyverbs", run_engine, shift);
		pthread_mutex_lock(&lock);
		engine.has_thread = !error;
	}
	if (error)
		close_descriptors();
	return error;
}

static int ensure_running(void)
{
	return av_descriptor_is_ours(engine.poll_fd, AV_FD_POLL) ? 0 : start_afresh();
}

static void set_alarm(void)
{
	if (!engine.timers || av_load(&engine.timers->deadline) == engine.alarm)
		return;
	if (!av_descriptor_is_ours(engine.timer_fd, AV_FD_TIMER) &&
	    (start_afresh() || !engine.timers))
		return;
	engine.alarm = av_load(&engine.timers->deadline);

	struct itimerspec setting = {.it_value = av_timespec(engine.alarm)};

	timerfd_settime(engine.timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void disarm(struct av_timer *timer)
{
	if (av_load(&timer->deadline)) {
		av_heap_remove(&engine.timers, timer);
		timer->deadline = 0;
	}
}

static void begin_callback(const void *owner)
{
	engine.running = owner;
	pthread_mutex_unlock(&lock);
}

static void end_callback(void)
{
	pthread_mutex_lock(&lock);
	engine.running = NULL;
	pthread_cond_broadcast(&callback_returned);
}

static void run_timers(void)
{
	engine.pass_time = av_now();
	if (engine.alarm <= engine.pass_time)
		engine.alarm = 0;
	while (engine.timers && av_load(&engine.timers->deadline) <= engine.pass_time) {
		struct av_timer *timer = engine.timers;

		disarm(timer);
		begin_callback(timer);
		timer->expired(timer);
		end_callback();
	}
}

static void run_watcher(const struct epoll_event *event)
{
	uint32_t fd = (uint32_t)event->data.u64;
	uint32_t serial = (uint32_t)(event->data.u64 >> 32);

	if (!serial || fd >= engine.watch_count || engine.watches[fd].serial != serial)
		return;

	struct av_watcher *watcher = engine.watches[fd].watcher;

	begin_callback(watcher);
	watcher->ready(watcher, event->events);
	end_callback();
}

static void run_engine(void *argument)
{
	uint32_t shift = (uint32_t)(uintptr_t)argument;
	struct epoll_event events[BATCH];

	on_engine = true;
	pthread_mutex_lock(&lock);
	for (;;) {
		run_timers();

		bool due = engine.timers && av_load(&engine.timers->deadline) <= av_now();

		if (!due)
			set_alarm();
		if (ensure_running()) {
			engine.has_thread = false;
			break;
		}

		int poll_fd = engine.poll_fd;

		engine.asleep = true;
		pthread_mutex_unlock(&lock);

		long count = syscall(SYS_epoll_pwait, poll_fd, events, BATCH,
				     due || av_now() < awake_until ? 0 : -1, NULL, 0L);

		pthread_mutex_lock(&lock);
		if (engine.shift != shift)
			break;
		engine.asleep = false;
		for (long i = 0; i < count; i++)
			run_watcher(&events[i]);
	}
	pthread_mutex_unlock(&lock);
}

void av_engine_stay_awake(uint64_t until)
{
	awake_until = until;
}

int av_engine_start(void)
{
	pthread_mutex_lock(&lock);

	int error = ensure_running();

	pthread_mutex_unlock(&lock);
	return error;
}

static int add_watch(struct av_watcher *watcher, uint32_t epoll_events)
{
	size_t fd = (size_t)watcher->fd;

	if (fd >= engine.watch_count) {
		size_t count = av_power_of_two(AV_MAX((uint32_t)fd + 1, (uint32_t)FEWEST_WATCHES));
		struct watch *grown = av_map_sparse(count * sizeof(*grown));

		if (!grown)
			return ENOMEM;
		if (engine.watches)
			memcpy(grown, engine.watches, engine.watch_count * sizeof(*grown));
		av_unmap_sparse(engine.watches, engine.watch_count * sizeof(*grown));
		engine.watches = grown;
		engine.watch_count = count;
	}

	struct watch watch = engine.watches[fd];

	if (watch.watcher != watcher) {
		engine.last_serial = engine.last_serial % UINT32_MAX + 1;
		watch = (struct watch){.watcher = watcher, .serial = engine.last_serial};
	}

	struct epoll_event event = {epoll_events, {.u64 = (uint64_t)watch.serial << 32 | fd}};

	if (syscall(SYS_epoll_ctl, engine.poll_fd,
		    watch.in_poll_set ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watcher->fd, &event))
		return errno;
	watch.in_poll_set = true;
	engine.watches[fd] = watch;
	return 0;
}

int av_engine_watch(struct av_watcher *watcher, uint32_t epoll_events)
{
	if (watcher->fd < 0)
		return EBADF;
	pthread_mutex_lock(&lock);

	int error = ensure_running();

	if (!error)
		error = add_watch(watcher, epoll_events);
	pthread_mutex_unlock(&lock);
	return error;
}

/* Gives the watcher's entry, or NULL if it has none. */
static struct watch *leave_poll_set(const struct av_watcher *watcher)
{
	size_t fd = (size_t)watcher->fd;

	if (fd >= engine.watch_count || engine.watches[fd].watcher != watcher)
		return NULL;
	if (engine.watches[fd].in_poll_set && av_descriptor_is_ours(engine.poll_fd, AV_FD_POLL))
		syscall(SYS_epoll_ctl, engine.poll_fd, EPOLL_CTL_DEL, watcher->fd, NULL);
	engine.watches[fd].in_poll_set = false;
	return &engine.watches[fd];
}

void av_engine_pause(struct av_watcher *watcher)
{
	pthread_mutex_lock(&lock);
	leave_poll_set(watcher);
	pthread_mutex_unlock(&lock);
}

/* Returns whether it waited, in which case the callback may have armed or watched again. */
static bool await_callback(const void *owner)
{
	int cancel_state;

	if (on_engine || engine.running != owner)
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_cond_wait(&callback_returned, &lock);
	pthread_setcancelstate(cancel_state, NULL);
	return true;
}

void av_engine_unwatch(struct av_watcher *watcher)
{
	pthread_mutex_lock(&lock);
	do {
		struct watch *watch = leave_poll_set(watcher);

		if (watch)
			*watch = (struct watch){0};
	} while (await_callback(watcher));
	pthread_mutex_unlock(&lock);
}

static bool expires_by(struct av_timer *timer, uint64_t deadline)
{
	uint64_t armed = av_load(&timer->deadline);

	return armed && armed <= deadline;
}

void av_timer_arm(struct av_timer *timer, uint64_t deadline)
{
	if (deadline == AV_NEVER || expires_by(timer, deadline))
		return;

	int saved = errno;

	pthread_mutex_lock(&lock);
	/* A timer that rearms itself at once waits for the next pass, so descriptors get their
	 * turn. */
	deadline = AV_MAX(deadline, engine.pass_time + 1);
	if (!expires_by(timer, deadline)) {
		disarm(timer);
		av_store(&timer->deadline, deadline);
		av_heap_insert(&engine.timers, timer);
		if (!engine.has_thread)
			start_afresh();
		else if (engine.asleep && (!engine.alarm || deadline < engine.alarm))
			set_alarm();
	}
	pthread_mutex_unlock(&lock);
	errno = saved;
}

void av_timer_withdraw(struct av_timer *timer)
{
	pthread_mutex_lock(&lock);
	disarm(timer);
	pthread_mutex_unlock(&lock);
}

void av_timer_cancel(struct av_timer *timer)
{
	pthread_mutex_lock(&lock);
	do
		disarm(timer);
	while (await_callback(timer));
	pthread_mutex_unlock(&lock);
}

bool av_engine_freeze(uint64_t deadline)
{
	for (unsigned round = 0;; av_back_off(&round)) {
		pthread_mutex_lock(&lock);
		if (!engine.has_thread || engine.asleep)
			return true;
		pthread_mutex_unlock(&lock);
		if (av_now() > deadline)
			return false;
	}
}

void av_engine_thaw(void)
{
	pthread_mutex_unlock(&lock);
}

void av_engine_retire(void)
{
	if (!av_engine_freeze(av_now() + 5 * AV_SECOND))
		pthread_mutex_lock(&lock);
	engine.shift++;
	pthread_mutex_unlock(&lock);
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	close_descriptors();
	while (engine.timers)
		disarm(engine.timers);
	engine = (struct engine){.poll_fd = -1, .timer_fd = -1, .shift = engine.shift};
	on_engine = false;
	pthread_cond_init(&callback_returned, NULL);
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void install_fork_handlers(void)
{
	static const struct av_fork_handlers handlers = {before_fork, in_parent, in_child};

	av_on_fork(AV_FORK_ENGINE, &handlers);
}
