/* Client to proxy to proxy to client, over the local link. Its argument is the anyverbs command. */
#include <anyverbs_proxy.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

enum {
	RDMA_PORT = 7471,
	IN_FLIGHT = 8,
	MESSAGES = 4000,
	PINGS = 2000,
};

static struct avp_client *client;
static struct avp_sge buffer;
static int connection;

static pid_t start_proxy(const char *command, int port)
{
	char text[128];
	int ready[2];

	snprintf(text, sizeof(text), "%d", port);
	must(!pipe(ready), "pipe");

	pid_t pid = fork();

	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ready[1], STDOUT_FILENO);
		must(execl(command, command, "proxy", text, NULL) == 0, command);
	}
	close(ready[1]);
	must(read(ready[0], text, sizeof(text)) > 0, "starting the proxy");
	return pid;
}

/* The proportional set size. */
static double resident_mib(pid_t pid)
{
	char line[128];
	double kib = 0;

	snprintf(line, sizeof(line), "/proc/%d/smaps_rollup", pid);

	FILE *file = fopen(line, "r");

	must(file, line);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, "Pss:", 4))
			kib = strtod(line + 4, NULL);
	fclose(file);
	return kib / 1024;
}

static void post(bool sends, uint32_t length)
{
	struct avp_request request = {
		.sges = {{buffer.addr, length, buffer.key}}, .sge_count = 1, .opcode = AVP_SEND};

	must(!(sends ? avp_post_send : avp_post_recv)(client, connection, &request), "posting");
}

static void await(uint32_t kind)
{
	struct avp_completion done;

	do
		must(avp_poll(client, &done, 1, 10000) == 1 && !done.status, "avp_poll");
	while (done.kind != kind);
}

static double stream(bool sends, int count)
{
	double began = seconds();

	for (int i = 0; i < count + IN_FLIGHT; i++) {
		if (i >= IN_FLIGHT)
			await(sends ? AVP_SENT : AVP_RECEIVED);
		if (i < count)
			post(sends, MIB);
	}
	return (double)count * MIB / (seconds() - began);
}

static double ping_pong(bool leads)
{
	double began = seconds();

	for (int i = 0; i < PINGS; i++) {
		post(false, 8);
		if (leads)
			post(true, 8);
		await(AVP_RECEIVED);
		if (!leads)
			post(true, 8);
	}
	return (seconds() - began) / PINGS / 2;
}

int main(int argc, char **argv)
{
	int listening[2], status = 0;
	char byte = 0;

	must(argc == 2 && !pipe(listening), "usage: proxy_bench PATH-OF-ANYVERBS");

	pid_t child = fork();
	bool leads = child;
	pid_t proxy = start_proxy(argv[1], AVP_PORT + leads);
	void *memory = pages(MIB, MAP_PRIVATE);

	client = avp_open(0, AVP_PORT + leads);
	buffer.addr = (uintptr_t)memory;
	must(client && !avp_register(client, memory, MIB, AVP_LOCAL_WRITE, &buffer.key),
	     "avp_register");
	if (leads) {
		close(listening[1]);
		must(read(listening[0], &byte, 1) == 1, "waiting for the receiver");
		connection = avp_connect(client, "127.0.0.1", RDMA_PORT);
	} else {
		must(!avp_listen(client, "127.0.0.1", RDMA_PORT) &&
			     write(listening[1], &byte, 1) == 1,
		     "avp_listen");
		connection = avp_accept(client, 10000);
	}
	must(connection >= 0, "connecting");
	stream(leads, MESSAGES / 20);

	double rate = stream(leads, MESSAGES), latency = ping_pong(leads);

	if (leads)
		printf("bandwidth %.2f GB/s\nlatency %.1f us\nmemory %.1f MiB\n", rate / 1e9,
		       latency * 1e6, resident_mib(proxy));
	else
		await(AVP_DISCONNECTED);
	avp_close(client);
	return leads && (waitpid(child, &status, 0) < 0 || status);
}
