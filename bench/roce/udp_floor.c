/*
 * Usage: udp_floor PORT PAYLOAD HEADERS [SERVER]
 *
 * The most that UDP carries in packets of PAYLOAD + HEADERS bytes: the longest GSO runs from one
 * buffer, GRO at a receiver that polls, and no work on the bytes. The client sends for a second,
 * and prints the payload that arrived in GB/s. The two meet on TCP port PORT.
 */
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#define LONGEST_RUN 65400
#define RUNS_PER_CALL 4
#define SOCKET_BUFFER (4 << 20)
#define SECONDS 1.0

static char buffers[RUNS_PER_CALL][1 << 16];
static struct iovec pieces[RUNS_PER_CALL];
static struct mmsghdr messages[RUNS_PER_CALL];

static int checked(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return (int)result;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void set_option(int fd, int level, int name, int value)
{
	checked(setsockopt(fd, level, name, &value, sizeof(value)), "setsockopt");
}

static void prepare(size_t length, struct sockaddr_in *to)
{
	for (unsigned i = 0; i < RUNS_PER_CALL; i++) {
		pieces[i] = (struct iovec){buffers[i], length};
		messages[i].msg_hdr = (struct msghdr){.msg_name = to,
						      .msg_namelen = to ? sizeof(*to) : 0,
						      .msg_iov = &pieces[i],
						      .msg_iovlen = 1};
	}
}

static void serve(int tcp, int udp, const struct sockaddr_in *address)
{
	double bytes = 0;

	set_option(udp, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER);
	set_option(udp, IPPROTO_UDP, UDP_GRO, 1);
	checked(bind(udp, address, sizeof(*address)), "bind");
	checked(bind(tcp, address, sizeof(*address)), "bind");
	checked(listen(tcp, 1), "listen");
	prepare(sizeof(*buffers), NULL);
	tcp = checked(accept(tcp, NULL, NULL), "accept");
	for (double end = now() + SECONDS; now() < end;)
		for (int i = recvmmsg(udp, messages, RUNS_PER_CALL, MSG_DONTWAIT, NULL); i > 0; i--)
			bytes += messages[i - 1].msg_len;
	checked(send(tcp, &bytes, sizeof(bytes), 0), "send");
}

/* Gives the bytes that arrived. */
static double stream(int tcp, int udp, struct sockaddr_in *address, int packet)
{
	double bytes = 0;

	set_option(udp, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER);
	set_option(udp, IPPROTO_UDP, UDP_SEGMENT, packet);
	prepare(LONGEST_RUN - LONGEST_RUN % packet, address);
	checked(connect(tcp, address, sizeof(*address)), "connect");
	for (double end = now() + SECONDS; now() < end;)
		checked(sendmmsg(udp, messages, RUNS_PER_CALL, 0), "sendmmsg");
	checked(recv(tcp, &bytes, sizeof(bytes), MSG_WAITALL), "recv");
	return bytes;
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = {.sin_family = AF_INET};
	bool client = argc == 5;
	int payload = argc > 3 ? (int)strtol(argv[2], NULL, 10) : 0;

	if (payload <= 0 || (client && !inet_pton(AF_INET, argv[4], &address.sin_addr))) {
		fprintf(stderr, "usage: udp_floor PORT PAYLOAD HEADERS [SERVER]\n");
		return 2;
	}
	int packet = payload + (int)strtol(argv[3], NULL, 10);
	int tcp = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
	int udp = checked(socket(AF_INET, SOCK_DGRAM, 0), "socket");

	address.sin_port = htons((uint16_t)strtol(argv[1], NULL, 10));
	if (client)
		printf("value %g\n",
		       stream(tcp, udp, &address, packet) * payload / packet / SECONDS / 1e9);
	else
		serve(tcp, udp, &address);
	return 0;
}
