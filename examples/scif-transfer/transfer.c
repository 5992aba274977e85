/*
 * Copies standard input to another SCIF node, by one-sided writes.
 *
 *   anyverbs run --node 1 scif-transfer receive > copy &
 *   anyverbs run scif-transfer send < original
 *
 * The sender writes a chunk in blocks and then signals its length. The receiver makes no call to
 * get the data: it watches its own memory. A one-byte message hands the window back.
 */
#include <scif.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NODE 1
#define PORT 8885
#define CHUNK (4 << 20)
#define BLOCK (256 << 10)
/* A signal of 0 could not be told from none, so this bit is always set. */
#define ARRIVED (UINT64_C(1) << 32)

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(EXIT_FAILURE);
	}
}

static uint32_t await_chunk(scif_epd_t epd, _Atomic uint64_t *signal)
{
	struct scif_pollepd sender = {.epd = epd};

	/* Only a death needs a call to be noticed. */
	for (unsigned spins = 1; !atomic_load(signal); spins++)
		if (spins % 100000 == 0 && scif_poll(&sender, 1, 1) > 0 && !atomic_load(signal)) {
			fputs("the sender has gone\n", stderr);
			exit(EXIT_FAILURE);
		}
	return (uint32_t)atomic_exchange(signal, 0);
}

static void receive(void)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char *window = aligned_alloc(page, CHUNK + page), ready = 0;
	scif_epd_t listener = scif_open(), epd;
	struct scif_portID sender;
	uint32_t length;

	check(window && listener != SCIF_OPEN_FAILED, "scif_open");
	memset(window + CHUNK, 0, page);
	check(scif_bind(listener, PORT) == PORT && !scif_listen(listener, 1), "scif_listen");
	check(!scif_accept(listener, &sender, &epd, SCIF_ACCEPT_SYNC), "scif_accept");

	off_t offset = scif_register(epd, window, CHUNK + page, 0, SCIF_PROT_WRITE, 0);

	check(offset != SCIF_REGISTER_FAILED, "scif_register");
	check(scif_send(epd, &offset, sizeof(offset), SCIF_SEND_BLOCK) > 0, "scif_send");
	do {
		length = await_chunk(epd, (_Atomic uint64_t *)(window + CHUNK));
		check(length <= CHUNK && fwrite(window, 1, length, stdout) == length, "fwrite");
		check(scif_send(epd, &ready, 1, SCIF_SEND_BLOCK) == 1, "scif_send");
	} while (length);
	scif_close(epd);
	scif_close(listener);
	free(window);
}

static scif_epd_t connect_to_receiver(void)
{
	struct scif_portID receiver = {NODE, PORT};
	scif_epd_t epd = scif_open();

	for (int tries = 0; scif_connect(epd, &receiver) < 0; tries++) {
		check(errno == ECONNREFUSED && tries < 100, "scif_connect");
		usleep(100000);
	}
	return epd;
}

static void send_input(void)
{
	static char chunk[CHUNK];
	scif_epd_t epd = connect_to_receiver();
	size_t length;
	off_t offset;
	char ready;

	check(scif_recv(epd, &offset, sizeof(offset), SCIF_RECV_BLOCK) == sizeof(offset),
	      "scif_recv");
	do {
		length = fread(chunk, 1, CHUNK, stdin);
		check(!ferror(stdin), "fread");
		for (size_t at = 0; at < length; at += BLOCK)
			check(!scif_vwriteto(epd, chunk + at,
					     length - at < BLOCK ? length - at : BLOCK,
					     offset + (off_t)at, 0),
			      "scif_vwriteto");
		check(!scif_fence_signal(epd, 0, 0, offset + CHUNK, ARRIVED | length,
					 SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_REMOTE),
		      "scif_fence_signal");
		/* The answer also proves that the writes are done, so the chunk may change. */
		check(scif_recv(epd, &ready, 1, SCIF_RECV_BLOCK) == 1, "scif_recv");
	} while (length);
	scif_close(epd);
}

int main(int argc, char **argv)
{
	if (argc == 2 && strcmp(argv[1], "receive") == 0) {
		receive();
	} else if (argc == 2 && strcmp(argv[1], "send") == 0) {
		send_input();
	} else {
		fprintf(stderr, "usage: %s send|receive\n", argv[0]);
		return 2;
	}
	return fflush(stdout) != 0;
}
