#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/event_queue.h"
#include "os/util.h"
#include "support/harness.h"

static struct av_event_queue *queue;

static int open_queue(void)
{
	queue = av_event_queue_create(sizeof(int));
	assert_non_null(queue);
	return av_event_queue_fd(queue);
}

static void push(int event)
{
	av_event_queue_push(queue, &event);
}

static int pop(void)
{
	int event = 0;

	return av_event_queue_pop(queue, &event, NULL) ? -1 : event;
}

static bool has_parity(const void *event, const void *parity)
{
	return *(const int *)event % 2 == *(const int *)parity;
}

TEST(event_queue__is_readable_just_while_events_wait)
{
	int fd = open_queue();

	assert_ok(fcntl(fd, F_SETFL, O_NONBLOCK));
	assert_errno(pop() < 0, EAGAIN);
	for (int i = 0; i < 1000; i++)
		push(i);
	av_event_queue_purge(queue, has_parity, &(int){1});
	for (int i = 0; i < 1000; i += 2) {
		assert_true(is_readable(fd, 0));
		assert_int_equal(pop(), i);
	}
	assert_false(is_readable(fd, 0));
	push(2);
	av_event_queue_purge(queue, has_parity, &(int){0});
	assert_false(is_readable(fd, 0));
}

static _Atomic long total;

static void *sum_events(void *argument)
{
	for (int event; (event = pop()) > 0;)
		total += event;
	return argument;
}

TEST(event_queue_pop__from_several_threads)
{
	int fd = open_queue();
	pthread_t readers[3];

	for (size_t i = 0; i < AV_COUNT(readers); i++)
		assert_ok(pthread_create(&readers[i], NULL, sum_events, NULL));
	for (int i = 1; i <= 5000; i++)
		push(i);
	for (size_t i = 0; i < AV_COUNT(readers); i++)
		push(0);
	for (size_t i = 0; i < AV_COUNT(readers); i++)
		assert_ok(pthread_join(readers[i], NULL));
	assert_int_equal(total, 5000 * 5001 / 2);
	assert_false(is_readable(fd, 0));
}

TEST(event_queue_pop__cancelled)
{
#ifdef __SANITIZE_THREAD__
	skip_because("TSan loses sight of a thread that is cancelled in read()");
#endif
	int fd = open_queue();
	pthread_t reader;

	assert_ok(pthread_create(&reader, NULL, sum_events, NULL));
	sleep_ms(5);
	assert_ok(pthread_cancel(reader));
	assert_ok(pthread_join(reader, NULL));
	push(7);
	assert_int_equal(pop(), 7);
	assert_false(is_readable(fd, 0));
}

static void ignore(int signal AV_UNUSED)
{
}

static void *push_later(void *argument)
{
	sleep_ms(20);
	push(9);
	return argument;
}

TEST(event_queue_pop__interrupted)
{
	struct itimerval often = {{0, 2000}, {0, 2000}};
	struct sigaction action = {.sa_handler = ignore};
	pthread_t writer;

	open_queue();
	assert_ok(sigaction(SIGALRM, &action, NULL));
	assert_ok(setitimer(ITIMER_REAL, &often, NULL));
	assert_errno(pop() < 0, EINTR);
	action.sa_flags = SA_RESTART;
	assert_ok(sigaction(SIGALRM, &action, NULL));
	assert_ok(pthread_create(&writer, NULL, push_later, NULL));
	assert_int_equal(pop(), 9);
	assert_ok(pthread_join(writer, NULL));
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

TEST(event_queue_push__in_a_forked_child)
{
	int fd = open_queue();
	int status;
	pid_t child = fork();

	if (!child) {
		push(1);
		_exit(!is_readable(fd, 0));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_false(is_readable(fd, 0));
}
