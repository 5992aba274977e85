/* The table of endpoints: opening, binding, closing, and what a fork or an exit does to them. */
#include "scif/endpoint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "diag/chaos/choice.h"
#include "diag/fault.h"
#include "os/descriptor.h"
#include "os/fork.h"
#include "os/summary.h"
#include "scif/errors.h"
#include "scif/late.h"
#include "scif/listener.h"
#include "scif/mapping.h"
#include "scif/ports.h"
#include "scif/readiness.h"
#include "scif/window.h"

pthread_mutex_t endpoints_lock = PTHREAD_MUTEX_INITIALIZER;
struct av_list endpoints = AV_LIST_INIT(endpoints);

static struct endpoint **by_descriptor;
static size_t table_size;
/* Closed links with windows that the peer still maps. */
static struct av_list lingering = AV_LIST_INIT(lingering);

static void in_child(void)
{
	av_list_each(node, &endpoints)
		forget_requests(av_container(node, struct endpoint, node));
	av_list_abandon(&endpoints);
	av_list_init(&lingering);
	forget_ports();
	forget_mappings();
	forget_late_work();
	pthread_mutex_init(&endpoints_lock, NULL);
}

int start_library(const char *call)
{
	static const struct av_fork_handlers handlers = {.child = in_child};

	av_on_fork(AV_FORK_SCIF, &handlers);
	serve_requests();

	int error = av_fault_start();

	if (!error)
		error = av_chaos_start();
	if (!error)
		error = av_fabric_join();
	if (error == EPROTO)
		return refuse(call, SCIF_VERSION, 0);
	if (error)
		return error;
	av_summary_join();
	error = av_memory_start();
	pthread_mutex_lock(&endpoints_lock);
	if (!error)
		error = start_ports();
	pthread_mutex_unlock(&endpoints_lock);
	return error ? refuse_for_shortage(call, error) : 0;
}

struct endpoint *endpoint_at(int fd)
{
	return (size_t)fd < table_size ? by_descriptor[fd] : NULL;
}

static bool is_inherited(const struct endpoint *endpoint)
{
	return endpoint->generation != av_fork_generation;
}

static int refuse_descriptor(const char *call, int fd)
{
	if (fcntl(fd, F_GETFD) < 0)
		return refuse(call, SCIF_NOT_OPEN, (uint64_t)fd);
	return refuse(call, SCIF_NOT_ENDPOINT, (uint32_t)fd);
}

int find_endpoint(const char *call, scif_epd_t epd, enum lookup how, struct endpoint **endpoint)
{
	*endpoint = endpoint_at(epd);
	if (!*endpoint || (how == CONFIRMED && !av_descriptor_is_ours(epd, AV_FD_ENDPOINT)))
		return refuse_descriptor(call, epd);
	return is_inherited(*endpoint) ? refuse(call, SCIF_INHERITED, (uint32_t)epd) : 0;
}

int check_endpoint(const char *call, scif_epd_t epd)
{
	struct endpoint *endpoint;

	pthread_mutex_lock(&endpoints_lock);

	int error = find_endpoint(call, epd, CONFIRMED, &endpoint);

	pthread_mutex_unlock(&endpoints_lock);
	return error;
}

int find_link(const char *call, scif_epd_t epd, enum lookup how, struct link **link)
{
	struct endpoint *endpoint;
	int error = av_fault_call(call);

	if (error)
		return error;
	pthread_mutex_lock(&endpoints_lock);
	error = find_endpoint(call, epd, how, &endpoint);
	*link = error ? NULL : endpoint->link;
	if (*link && (endpoint->stage == CONNECTED || (*link)->channel->verdict == ACCEPTED))
		link_hold(*link);
	else if (!error)
		error = refuse(call, SCIF_NOT_CONNECTED, (uint32_t)epd);
	pthread_mutex_unlock(&endpoints_lock);
	/* The program may have seen POLLHUP before our engine has. */
	if (!error && how == CONFIRMED && shows_hang_up(epd))
		(*link)->hung_up = true;
	return error;
}

int find_live_link(const char *call, scif_epd_t epd, enum lookup how, struct link **link)
{
	int error = find_link(call, epd, how, link);

	if (!error && link_is_broken(*link)) {
		error = link_report_reset(*link, call);
		link_put(*link);
	}
	return error;
}

/*
 * Returns its link, for finish_closing. Without has_descriptor, its number is now another file's.
 */
static struct link *remove_endpoint(struct endpoint *endpoint, bool has_descriptor)
{
	struct link *link = is_inherited(endpoint) ? NULL : endpoint->link;

	by_descriptor[endpoint->fd] = NULL;
	if (!is_inherited(endpoint)) {
		av_list_remove(&endpoint->node);
		refuse_requests(endpoint);
		release_port(endpoint->port);
	}
	if (link && !has_descriptor) {
		av_engine_unwatch(&link->watcher);
		pthread_mutex_lock(&link->socket_lock);
		link->socket = -1;
		pthread_mutex_unlock(&link->socket_lock);
	}
	free(endpoint);
	return link;
}

static bool grow_table(size_t fd)
{
	size_t size = av_power_of_two((uint32_t)fd + 1);
	struct endpoint **old = by_descriptor, **grown = calloc(size, sizeof(*grown));

	if (!grown)
		return false;
	if (old)
		memcpy(grown, old, table_size * sizeof(*grown));
	/* A child that is forked at any point of this must find a whole table. */
	atomic_signal_fence(memory_order_release);
	by_descriptor = grown;
	atomic_signal_fence(memory_order_release);
	table_size = size;
	free(old);
	return true;
}

struct endpoint *add_endpoint(int fd, struct link **stale)
{
	*stale = endpoint_at(fd) ? remove_endpoint(endpoint_at(fd), false) : NULL;
	if ((size_t)fd >= table_size && !grow_table((size_t)fd))
		return NULL;

	struct endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->fd = fd;
	endpoint->generation = av_fork_generation;
	av_list_init(&endpoint->requests);
	av_list_append(&endpoints, &endpoint->node);
	by_descriptor[fd] = endpoint;
	return endpoint;
}

/* Only a thread of the program may move its pages, so this waits for the next open or close. */
static void reap_lingering(struct link *newcomer)
{
	struct av_list batch = AV_LIST_INIT(batch);

	if (newcomer)
		av_list_append(&batch, &newcomer->node);
	pthread_mutex_lock(&endpoints_lock);
	av_list_each(node, &lingering) {
		av_list_remove(node);
		av_list_append(&batch, node);
	}
	pthread_mutex_unlock(&endpoints_lock);
	av_list_each(node, &batch) {
		struct link *link = av_container(node, struct link, node);

		av_list_remove(node);
		if (reap_windows(link)) {
			link_put(link);
			continue;
		}
		pthread_mutex_lock(&endpoints_lock);
		av_list_append(&lingering, node);
		pthread_mutex_unlock(&endpoints_lock);
	}
}

void finish_closing(struct link *link)
{
	if (link) {
		withdraw_request(link);
		complete_late_work(link);
		link_shut(link);
		close_all_windows(link);
	}
	reap_lingering(link);
}

scif_epd_t scif_open(void)
{
	av_note_call_site();

	struct link *stale;
	int error = start_library(__func__);

	if (error || (error = av_fault_call(__func__)))
		return result_of(error);

	int fd = open_idle_descriptor();

	if (fd < 0)
		return result_of(refuse_for_shortage(__func__, errno));
	pthread_mutex_lock(&endpoints_lock);

	bool added = add_endpoint(fd, &stale);

	pthread_mutex_unlock(&endpoints_lock);
	finish_closing(stale);
	if (added)
		return fd;
	av_close(fd);
	return result_of(refuse_for_shortage(__func__, ENOMEM));
}

int scif_close(scif_epd_t epd)
{
	av_note_call_site();

	/* Clean-up code closes whatever it may have opened. */
	if (epd == SCIF_OPEN_FAILED)
		return result_of(EBADF);

	bool is_open = av_descriptor_is_ours(epd, AV_FD_ENDPOINT);

	pthread_mutex_lock(&endpoints_lock);

	struct endpoint *endpoint = endpoint_at(epd);
	bool known = endpoint;
	struct link *link = known ? remove_endpoint(endpoint, is_open) : NULL;

	pthread_mutex_unlock(&endpoints_lock);
	finish_closing(link);
	if (!known || !is_open)
		return result_of(refuse_descriptor(__func__, epd));
	av_close(epd);
	return 0;
}

int scif_get_fd(scif_epd_t epd)
{
	return epd;
}

/* Frees a port whose endpoints the program has closed with close(2). */
static void reclaim_port(uint16_t port)
{
	for (bool found = true; found;) {
		struct link *link = NULL;

		found = false;
		pthread_mutex_lock(&endpoints_lock);
		av_list_each(node, &endpoints) {
			struct endpoint *endpoint = av_container(node, struct endpoint, node);

			found = endpoint->port == port &&
				!av_descriptor_is_ours(endpoint->fd, AV_FD_ENDPOINT);
			if (found) {
				link = remove_endpoint(endpoint, false);
				break;
			}
		}
		pthread_mutex_unlock(&endpoints_lock);
		if (link)
			finish_closing(link);
	}
}

static int bind_endpoint(const char *call, struct endpoint *endpoint, uint16_t *port)
{
	if (endpoint->stage == BOUND)
		return refuse(call, SCIF_BOUND, endpoint->port);
	if (endpoint->stage != UNBOUND)
		return refuse(call, SCIF_IN_USE, (uint32_t)endpoint->fd, endpoint->port);

	int error = av_fault_call(call);

	if (!error && !(error = claim_port(call, port))) {
		endpoint->port = *port;
		endpoint->stage = BOUND;
	}
	return error;
}

int scif_bind(scif_epd_t epd, uint16_t pn)
{
	av_note_call_site();

	struct endpoint *endpoint;

	if (pn)
		reclaim_port(pn);
	pthread_mutex_lock(&endpoints_lock);

	int error = find_endpoint(__func__, epd, CONFIRMED, &endpoint);

	if (!error)
		error = bind_endpoint(__func__, endpoint, &pn);
	pthread_mutex_unlock(&endpoints_lock);
	return error ? result_of(error) : pn;
}
