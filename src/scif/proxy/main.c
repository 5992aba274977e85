/*
 * The proxy: accepts clients on a SCIF port, and gives each a thread. `anyverbs proxy` starts it.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "scif/proxy/session.h"

#define BACKLOG 1024
#define SHORTAGE_PAUSE_US 100000

struct arrival {
	scif_epd_t epd;
	struct scif_portID client;
};

static void *serve_client(void *argument)
{
	struct arrival arrival = *(struct arrival *)argument;

	free(argument);
	pthread_detach(pthread_self());
	run_session(arrival.epd, arrival.client);
	return NULL;
}

static bool admit_client(scif_epd_t listener)
{
	struct arrival *arrival = malloc(sizeof(*arrival));
	pthread_t thread;

	if (arrival && !scif_accept(listener, &arrival->client, &arrival->epd, SCIF_ACCEPT_SYNC)) {
		if (!pthread_create(&thread, NULL, serve_client, arrival))
			return true;
		scif_close(arrival->epd);
	}
	free(arrival);
	return false;
}

/* A client takes five descriptors. */
static void allow_all_descriptors(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int main(int argc, char **argv)
{
	uint16_t port = argc > 1 ? (uint16_t)strtoul(argv[1], NULL, 10) : AVP_PORT, node;

	allow_all_descriptors();
	signal(SIGPIPE, SIG_IGN);

	scif_epd_t listener = scif_open();

	if (listener == SCIF_OPEN_FAILED || scif_bind(listener, port) < 0 ||
	    scif_listen(listener, BACKLOG) || scif_get_nodeIDs(NULL, 0, &node) < 0) {
		fprintf(stderr, "anyverbs: error: the proxy cannot listen on SCIF port %u: %m\n",
			port);
		return EXIT_FAILURE;
	}
	printf("listening on SCIF port %u of node %u\n", port, node);
	fflush(stdout);
	for (;;)
		if (!admit_client(listener))
			usleep(SHORTAGE_PAUSE_US);
}
