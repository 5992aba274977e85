/* SCIF between two processes, taking turns with memcpy and with bare shared memory. */
#include <scif.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common.h"

enum {
	PORT = 2000,
	TURNS = 15,
	COPIES = 200,
	PINGS = 20000,
	MESSAGES = 2000,
	READ_WRITE = SCIF_PROT_READ | SCIF_PROT_WRITE,
};

static scif_epd_t epd;
static bool leads;

static void keep_best(double *best, double began, int count)
{
	double each = (seconds() - began) / count;

	if (!*best || each < *best)
		*best = each;
}

static void pass_message(bool sends)
{
	uint64_t word = 0;

	must((sends ? scif_send : scif_recv)(epd, &word, sizeof(word), 1) == sizeof(word),
	     "message");
}

static void meet(void)
{
	pass_message(leads);
	pass_message(!leads);
}

static void ping_pong(_Atomic uint64_t *mine, _Atomic uint64_t *theirs, double *best)
{
	static uint64_t ball = 1;
	double began = seconds();

	for (int i = 0; i < PINGS; i++) {
		uint64_t value = ++ball;

		while (!leads && atomic_load(mine) != value)
			continue;
		atomic_store_explicit(theirs, value, memory_order_release);
		while (leads && atomic_load(mine) != value)
			continue;
	}
	keep_best(best, began, 2 * PINGS);
}

static void measure_latency(void *window, _Atomic uint64_t *shared)
{
	void *mapped = scif_mmap(NULL, MIB, READ_WRITE, 0, epd, 0);
	double through_scif = 0, floor = 0, message = 0;

	must(mapped != SCIF_MMAP_FAILED, "scif_mmap");
	/* How long a cache line takes depends on which one it is, so each turn tries another. */
	for (size_t turn = 0; turn < TURNS; turn++) {
		size_t word = turn * MIB / TURNS / 4096 * 512, other = MIB / sizeof(*shared);

		ping_pong((_Atomic uint64_t *)window + word, (_Atomic uint64_t *)mapped + word,
			  &through_scif);
		ping_pong(shared + word + leads * other, shared + word + !leads * other, &floor);

		double began = seconds();

		for (int i = 0; i < MESSAGES; i++)
			meet();
		keep_best(&message, began, 2 * MESSAGES);
	}
	if (leads)
		printf("mmap %.4f us\nfloor %.4f us\nmessage %.3f us\n", through_scif * 1e6,
		       floor * 1e6, message * 1e6);
}

static void measure_bandwidth(void *window, void *shared)
{
	static const char *const names[] = {"memcpy", "writeto", "vwriteto", "readfrom"};
	double best[4] = {0};

	for (int turn = 0; turn < 4 * TURNS; turn++) {
		double began = seconds();
		int kind = turn % 4, failed = 0, mark;

		for (int i = 0; i < COPIES; i++) {
			if (kind == 0)
				memcpy(shared, window, MIB);
			else if (kind == 1)
				failed |= scif_writeto(epd, 0, MIB, 0, 0);
			else if (kind == 2)
				failed |= scif_vwriteto(epd, window, MIB, 0, 0);
			else
				failed |= scif_readfrom(epd, 0, MIB, 0, 0);
			atomic_signal_fence(memory_order_seq_cst);
		}
		must(!failed && !scif_fence_mark(epd, SCIF_FENCE_INIT_SELF, &mark) &&
			     !scif_fence_wait(epd, mark),
		     names[kind]);
		keep_best(&best[kind], began, COPIES);
	}
	for (int kind = 0; kind < 4; kind++)
		printf("%s %.2f GB/s\n", names[kind], MIB / best[kind] / 1e9);
}

int main(void)
{
	void *shared = pages(2 * MIB, MAP_SHARED);
	struct scif_portID address = {0, PORT};
	scif_epd_t listener = scif_open();
	int status = 0;

	must(scif_bind(listener, PORT) == PORT && !scif_listen(listener, 1), "scif_listen");

	pid_t child = fork();

	must(child >= 0, "fork");
	leads = child;
	if (leads)
		must(!scif_accept(listener, &address, &epd, SCIF_ACCEPT_SYNC), "scif_accept");
	else
		must(scif_connect(epd = scif_open(), &address) > 0, "scif_connect");
	pin(!leads);

	void *window = pages(MIB, MAP_PRIVATE);

	must(scif_register(epd, window, MIB, 0, READ_WRITE, SCIF_MAP_FIXED) == 0, "scif_register");
	meet();
	measure_latency(window, shared);
	if (leads)
		measure_bandwidth(window, shared);
	meet();
	scif_close(epd);
	return leads && (wait(&status) < 0 || status);
}
