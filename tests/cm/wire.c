#include "wire.h"

#include <stdlib.h>

#include "os/engine.h"

struct wire wire;

static av_mad_receiver *receiver;
static _Atomic uint64_t clock_now = AV_SECOND;

int __wrap_clock_gettime(AV_UNUSED clockid_t clock, struct timespec *time)
{
	*time = av_timespec(clock_now);
	return 0;
}

void __wrap_av_timer_arm(AV_UNUSED struct av_timer *timer, AV_UNUSED uint64_t deadline)
{
}

void __wrap_av_report(const struct av_report *report)
{
	wire.last_report = report->cause->code;
}

void __wrap_av_mad_serve(av_mad_receiver *new_receiver)
{
	receiver = new_receiver;
}

int __wrap_av_mad_listen(AV_UNUSED uint64_t service, AV_UNUSED const union ibv_gid *address,
			 AV_UNUSED bool listening)
{
	return 0;
}

int __wrap_av_mad_send(AV_UNUSED const struct av_mad_path *path, const uint8_t mad[AV_MAD_BYTES])
{
	if (wire.count < WIRE_CAPACITY)
		memcpy(wire.mads[wire.count++], mad, AV_MAD_BYTES);
	return 0;
}

bool __wrap_av_mad_refused(AV_UNUSED const union ibv_gid *remote)
{
	return wire.refused;
}

static struct av_cm_address loopback(uint16_t port)
{
	return (struct av_cm_address){av_gid_from_ipv4((uint8_t[]){127, 0, 0, 1}), 0, AF_INET,
				      port};
}

static void on_event(struct av_cm_id *id, const struct av_cm_event *event)
{
	struct end *end = id->owner;

	end->events[event->type]++;
	end->status = event->status;
	if (event->terms.qp_number)
		end->peer_qp = event->terms.qp_number;
}

static struct end *adopt(struct av_cm_id *id)
{
	struct end *end = &wire.ends[wire.end_count++];

	*end = (struct end){.id = id};
	id->owner = end;
	return end;
}

static bool on_request(AV_UNUSED struct av_cm_id *listener, struct av_cm_id *id,
		       const struct av_cm_event *event)
{
	if (!wire.backlog || wire.end_count == MAX_ENDS)
		return false;
	wire.backlog--;
	adopt(id);
	on_event(id, event);
	return true;
}

void wire_destroy(struct end *end)
{
	if (end->id)
		av_cm_destroy(end->id);
	end->id = NULL;
}

void wire_reset(void)
{
	static const struct av_cm_client client = {on_event, on_request};

	if (!receiver) {
		setenv("ANYVERBS_LINK", "roce", 1);
		av_cm_start(&client);
		if (av_fabric_join())
			abort();
	}
	while (wire.end_count)
		wire_destroy(&wire.ends[--wire.end_count]);
	wire_pass_time(60 * AV_SECOND);
	wire.count = 0;
	wire.backlog = MAX_ENDS;
	wire.refused = false;
	wire.last_report = AV_NO_CAUSE;
}

struct end *wire_listen(uint16_t space)
{
	struct end *end = adopt(av_cm_create(space, 0, NULL));

	if (av_cm_bind(end->id, &(struct av_cm_address){.family = AF_INET, .port = WIRE_PORT}) ||
	    av_cm_listen(end->id))
		abort();
	return end;
}

struct av_cm_terms wire_terms(const struct end *end)
{
	return (struct av_cm_terms){.qp_number = (uint32_t)(end - wire.ends) + 1};
}

struct end *wire_connect(uint16_t space)
{
	if (wire.end_count == MAX_ENDS)
		return NULL;
	struct end *end = adopt(av_cm_create(space, IBV_QPT_RC, NULL));
	struct av_cm_address server = loopback(WIRE_PORT);
	struct av_cm_terms terms = wire_terms(end);

	if (av_cm_resolve_address(end->id, &(struct av_cm_address){0}, &server) ||
	    av_cm_resolve_route(end->id, NULL))
		abort();
	end->id->path.remote = true;
	if (av_cm_connect(end->id, &terms))
		abort();
	return end;
}

void wire_inject(const uint8_t mad[AV_MAD_BYTES])
{
	receiver(&(struct av_mad_path){loopback(0).gid, loopback(0).gid, 0}, mad);
}

void wire_take(unsigned index, uint8_t mad[AV_MAD_BYTES])
{
	memcpy(mad, wire.mads[index], AV_MAD_BYTES);
	wire.count--;
	memmove(wire.mads[index], wire.mads[index + 1],
		(size_t)(wire.count - index) * AV_MAD_BYTES);
}

void wire_pass_time(uint64_t nanoseconds)
{
	clock_now += nanoseconds;
	av_cm_expire(clock_now);
}
