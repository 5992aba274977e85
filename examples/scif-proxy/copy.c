/*
 * Copies standard input over RDMA, from and to processes that have only SCIF.
 *
 *   scif-proxy NODE receive ADDRESS > copy &
 *   scif-proxy NODE send ADDRESS < original
 *
 * NODE is the SCIF node of this side's `anyverbs proxy`, and ADDRESS that of the receiver's proxy.
 * Several buffers are in flight; a request's id names its buffer. An empty message ends the stream.
 */
#include <anyverbs_proxy.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORT 7471
#define BUFFERS 4
#define SIZE (1 << 20)

static _Alignas(4096) char buffers[BUFFERS][SIZE];
static struct avp_client *client;
static uint32_t key;

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(EXIT_FAILURE);
	}
}

static struct avp_request request_for(uint64_t buffer, size_t length)
{
	return (struct avp_request){.id = buffer,
				    .sges = {{(uintptr_t)buffers[buffer], (uint32_t)length, key}},
				    .sge_count = 1,
				    .opcode = AVP_SEND};
}

static struct avp_completion next_completion(void)
{
	struct avp_completion done;

	check(avp_poll(client, &done, 1, -1) == 1, "avp_poll");
	if (done.status || done.kind == AVP_DISCONNECTED) {
		fprintf(stderr, "the copy failed: %s\n",
			done.status ? avp_status_text(done.status) : "disconnected");
		exit(EXIT_FAILURE);
	}
	return done;
}

static void post_receive(int connection, uint64_t buffer)
{
	struct avp_request request = request_for(buffer, SIZE);

	check(!avp_post_recv(client, connection, &request), "avp_post_recv");
}

static void receive(const char *address)
{
	check(!avp_listen(client, address, PORT), "avp_listen");

	int connection = avp_accept(client, -1);

	check(connection >= 0, "avp_accept");
	for (uint64_t buffer = 0; buffer < BUFFERS; buffer++)
		post_receive(connection, buffer);
	for (struct avp_completion done; (done = next_completion()).length;) {
		check(fwrite(buffers[done.id], done.length, 1, stdout) == 1, "fwrite");
		post_receive(connection, done.id);
	}
}

static void send_input(const char *address)
{
	uint64_t posted = 0, completed = 0;
	size_t length;
	int connection;

	for (int tries = 0; (connection = avp_connect(client, address, PORT)) < 0; tries++) {
		check(errno == ECONNREFUSED && tries < 100, "avp_connect");
		usleep(100000);
	}
	do {
		if (posted - completed == BUFFERS) {
			next_completion();
			completed++;
		}
		length = fread(buffers[posted % BUFFERS], 1, SIZE, stdin);
		check(!ferror(stdin), "fread");

		struct avp_request request = request_for(posted++ % BUFFERS, length);

		check(!avp_post_send(client, connection, &request), "avp_post_send");
	} while (length);
	for (; completed < posted; completed++)
		next_completion();
}

int main(int argc, char **argv)
{
	if (argc != 4 || (strcmp(argv[2], "send") != 0 && strcmp(argv[2], "receive") != 0)) {
		fprintf(stderr, "usage: %s NODE send|receive ADDRESS\n", argv[0]);
		return 2;
	}
	client = avp_open((uint16_t)strtoul(argv[1], NULL, 10), AVP_PORT);
	check(client != NULL, "avp_open");
	check(!avp_register(client, buffers, sizeof(buffers), AVP_LOCAL_WRITE, &key),
	      "avp_register");
	if (strcmp(argv[2], "send") == 0)
		send_input(argv[3]);
	else
		receive(argv[3]);
	avp_close(client);
	return fflush(stdout) != 0;
}
