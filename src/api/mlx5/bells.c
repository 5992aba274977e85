/*
 * The thread that watches doorbell records. A store to memory wakes nobody, so it polls: it spins
 * after work, then takes naps that grow with the time since there was any.
 *
 * Spinning pays only while the thread has a core to itself. Otherwise it keeps off the CPU the very
 * program that it waits for, and a nap is quicker, because a waking thread preempts a spinning one.
 * So the spin grows each time that it catches work, and shrinks faster each time that it does not.
 */
#include "api/mlx5/bells.h"

#include <sched.h>
#include <sys/prctl.h>

#include "os/clock.h"

#define SHORTEST_SPIN (2 * AV_MICROSECOND)
#define LONGEST_SPIN (200 * AV_MICROSECOND)
#define SHORTEST_NAP (15 * AV_MICROSECOND) /* with less, waking eats our share of a busy core */
#define LONGEST_NAP (700 * AV_MICROSECOND)
#define AUDIT_INTERVAL (20 * AV_MILLISECOND)

enum {
	IDLE_PER_NAP = 8,     /* a nap adds at most this share to a pause of the program's */
	PASSES_PER_ROUND = 16 /* between looks at the clock */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned waiting; /* for the lock, which the thread would otherwise retake at once */
static struct av_list queues = AV_LIST_INIT(queues);
static bool running;

struct pace {
	uint64_t spin, last_work, next_audit;
	bool spinning; /* a pass has found nothing since the last work, and we have not napped */
	bool napping;
};

void av_bells_lock(void)
{
	waiting++;
	pthread_mutex_lock(&lock);
	waiting--;
}

void av_bells_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static bool serve_all(void)
{
	bool worked = false;

	av_list_each(node, &queues) {
		struct av_queue *queue = av_container(node, struct av_queue, bell);

		worked |= queue->kind->serve(queue);
	}
	return worked;
}

static void audit(struct av_queue *queue)
{
	if (queue->kind->audit)
		queue->kind->audit(queue);
}

static bool serve_round(struct pace *pace)
{
	bool worked = false;

	for (unsigned pass = 0; pass < PASSES_PER_ROUND && !av_load(&waiting); pass++) {
		if (serve_all()) {
			if (pace->spinning)
				pace->spin = AV_MIN(pace->spin + pace->spin / 8, LONGEST_SPIN);
			pace->spinning = pace->napping = false;
			worked = true;
		} else if (pace->napping) {
			break;
		} else {
			pace->spinning = true;
			av_cpu_relax();
		}
	}
	return worked;
}

static void nap(uint64_t duration)
{
	struct timespec time = av_timespec(duration);

	nanosleep(&time, NULL);
}

static void rest(struct pace *pace, uint64_t idle)
{
	if (!pace->napping && idle >= pace->spin) {
		pace->spin = AV_MAX(pace->spin / 4, SHORTEST_SPIN);
		pace->spinning = false;
		pace->napping = true;
	}
	if (pace->napping)
		nap(AV_MIN(AV_MAX(idle / IDLE_PER_NAP, SHORTEST_NAP), LONGEST_NAP));
	else if (av_load(&waiting))
		nap(SHORTEST_NAP);
}

static void watch(AV_UNUSED void *argument)
{
	struct pace pace = {.spin = SHORTEST_SPIN, .last_work = av_now()};

	prctl(PR_SET_TIMERSLACK, 1);
	pthread_mutex_lock(&lock);
	while (!av_list_empty(&queues)) {
		bool worked = serve_round(&pace);
		uint64_t now = av_now();

		if (worked)
			pace.last_work = now;
		if (now >= pace.next_audit) {
			av_list_each(node, &queues)
				audit(av_container(node, struct av_queue, bell));
			pace.next_audit = now + AUDIT_INTERVAL;
		}
		pthread_mutex_unlock(&lock);
		rest(&pace, now - pace.last_work);
		pthread_mutex_lock(&lock);
	}
	running = false;
	pthread_mutex_unlock(&lock);
}

int av_bell_watch(struct av_queue *queue)
{
	av_bells_lock();
	int error = running ? 0 : av_start_own_thread("anyverbs-bells", watch, NULL);

	if (!error && !av_list_linked(&queue->bell)) {
		running = true;
		queue->exposed = true;
		av_list_append(&queues, &queue->bell);
	}
	av_bells_unlock();
	return error;
}

void av_bell_forget(struct av_queue *queue)
{
	if (!queue->exposed)
		return;
	av_bells_lock();
	if (av_list_linked(&queue->bell)) {
		/* A program that gave up early still hears why. A finding takes two looks. */
		audit(queue);
		audit(queue);
		av_list_remove(&queue->bell);
	}
	av_bells_unlock();
}

void av_bells_start_over(void)
{
	av_list_abandon(&queues);
	running = false;
	waiting = 0;
	pthread_mutex_init(&lock, NULL);
}

int av_queue_destroyed(struct av_queue *queue, int error)
{
	if (!error)
		av_queue_free(queue);
	else if (queue->exposed)
		av_bell_watch(queue);
	return error;
}
