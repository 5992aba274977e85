/* Port counters, in a table of the fabric. */
#include "diag/counters.h"

#include "ipc/fabric.h"
#include "os/fork.h"
#include "topology/links.h"

#define BYTES_PER_WORD 4

struct table {
	_Atomic uint64_t value[AV_MAX_HOSTS * AV_MAX_DEVICES][AV_COUNTERS];
};

static const char *const paths[AV_COUNTERS] = {
	[AV_XMIT_BYTES] = "counters/port_xmit_data",
	[AV_RCV_BYTES] = "counters/port_rcv_data",
	[AV_XMIT_PACKETS] = "counters/port_xmit_packets",
	[AV_RCV_PACKETS] = "counters/port_rcv_packets",
	[AV_XMIT_DISCARDS] = "counters/port_xmit_discards",
	[AV_RCV_ERRORS] = "counters/port_rcv_errors",
	[AV_LINK_DOWNED] = "counters/link_downed",
	[AV_OUT_OF_BUFFER] = "hw_counters/out_of_buffer",
	[AV_RNR_RETRY_ERRORS] = "hw_counters/rnr_nak_retry_err",
	[AV_ACK_TIMEOUT_ERRORS] = "hw_counters/local_ack_timeout_err",
	[AV_REQUEST_ERRORS] = "hw_counters/req_cqe_error",
	[AV_REQUEST_FLUSHES] = "hw_counters/req_cqe_flush_error",
	[AV_REQUEST_ACCESS_ERRORS] = "hw_counters/req_remote_access_errors",
	[AV_REQUEST_INVALID_ERRORS] = "hw_counters/req_remote_invalid_request",
	[AV_RESPONDER_ERRORS] = "hw_counters/resp_cqe_error",
	[AV_RESPONDER_FLUSHES] = "hw_counters/resp_cqe_flush_error",
	[AV_RESPONDER_LENGTH_ERRORS] = "hw_counters/resp_local_length_error",
	[AV_RESPONDER_ACCESS_ERRORS] = "hw_counters/resp_remote_access_errors",
};

static struct table *_Atomic table;
static _Atomic uint32_t table_generation;

/* A forked child does not inherit the mapping. */
static struct table *own_table(void)
{
	return av_acquire(&table_generation) == av_fork_generation ? av_acquire(&table) : NULL;
}

/* The table is only as long as its fabric needs. */
static unsigned row_count(void)
{
	return av_host_count() * AV_MAX_DEVICES;
}

void av_counters_start(void)
{
	if (own_table())
		return;
	av_release(&table,
		   av_fabric_map_table("kept-counters", row_count() * sizeof(*table->value)));
	av_release(&table_generation, av_fork_generation);
}

static _Atomic uint64_t *place_of(unsigned port, enum av_counter counter)
{
	struct table *counters = own_table();

	return counters && port >= 1 && port <= row_count() ? &counters->value[port - 1][counter]
							    : NULL;
}

void av_count(unsigned port, enum av_counter counter, uint64_t amount)
{
	_Atomic uint64_t *place = amount ? place_of(port, counter) : NULL;

	if (place)
		atomic_fetch_add_explicit(place, amount, memory_order_relaxed);
}

const char *av_counter_path(enum av_counter counter)
{
	return paths[counter];
}

uint64_t av_counter_value(unsigned port, enum av_counter counter)
{
	_Atomic uint64_t *place = place_of(port, counter);
	uint64_t value = place ? av_load(place) : 0;
	const struct av_port *downed = counter == AV_LINK_DOWNED ? av_port_by_id(port) : NULL;

	if (downed)
		value += av_link_state(downed->device->host, downed->device->index)
				 .downs[downed->number - 1];
	return counter == AV_XMIT_BYTES || counter == AV_RCV_BYTES ? value / BYTES_PER_WORD : value;
}

/* It subtracts, so that what is counted meanwhile stays. */
uint64_t av_counter_clear(unsigned port, enum av_counter counter)
{
	uint64_t value = av_counter_value(port, counter);
	bool in_words = counter == AV_XMIT_BYTES || counter == AV_RCV_BYTES;

	av_count(port, counter, -value * (in_words ? BYTES_PER_WORD : 1));
	return value;
}
