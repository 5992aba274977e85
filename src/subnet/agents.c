/*
 * A place is taken by one compare-and-swap that names the process, filled in, and then published
 * with the agent's id. A reader checks that word again after reading the rest. Each registration
 * publishes before it looks for a rival, in sequentially consistent order, so two never both win.
 */
#include "subnet/agents.h"

#include <errno.h>

#include "subnet/table.h"

#define PLACES 4096

struct agent_place {
	_Atomic uint64_t holder; /* the member above the id */
	_Atomic uint64_t address, methods[2];
};

struct agent_table {
	_Atomic uint32_t registrations;
	struct agent_place places[PLACES];
};

static struct agent_table *map_agents(void)
{
	static struct av_table table;

	return av_table_map(&table, "mad-agents", sizeof(struct agent_table));
}

static uint64_t address_of(const struct av_agent_service *service)
{
	return (uint64_t)service->port << 48 | (uint64_t)service->class << 40 |
	       (uint64_t)service->version << 32 | service->oui;
}

static av_agent_id find_server(const struct av_agent_service *service, av_agent_id except)
{
	struct agent_table *agents = map_agents();

	for (size_t i = 0; agents && i < PLACES; i++) {
		struct agent_place *place = &agents->places[i];
		uint64_t holder = place->holder;
		av_agent_id id = (av_agent_id)holder;

		if (id && id != except && place->address == address_of(service) &&
		    (place->methods[0] & service->methods[0] ||
		     place->methods[1] & service->methods[1]) &&
		    place->holder == holder && av_fabric_alive((av_member_id)(holder >> 32)))
			return id;
	}
	return 0;
}

static bool take_place(struct agent_place *place, bool from_the_dead)
{
	uint64_t holder = place->holder;

	return (!holder || (from_the_dead && !av_fabric_alive((av_member_id)(holder >> 32)))) &&
	       atomic_compare_exchange_strong(&place->holder, &holder,
					      (uint64_t)av_fabric_self() << 32);
}

int av_agent_register(const struct av_agent_service *service, av_agent_id *id)
{
	struct agent_table *agents = map_agents();

	/* Asking whether a holder lives costs a system call, so that waits for a second round. */
	for (uint32_t i = 0; agents && i < 2 * PLACES; i++) {
		struct agent_place *place = &agents->places[i % PLACES];

		if (!take_place(place, i >= PLACES))
			continue;
		*id = (agents->registrations++ % (UINT32_MAX / PLACES) + 1) * PLACES + i % PLACES;
		place->address = address_of(service);
		place->methods[0] = service->methods[0];
		place->methods[1] = service->methods[1];
		place->holder |= *id;
		if (!find_server(service, *id))
			return 0;
		place->holder = 0;
		return EINVAL;
	}
	return ENOMEM;
}

void av_agent_unregister(av_agent_id id)
{
	if (av_agent_owner(id) == av_fabric_self())
		map_agents()->places[id % PLACES].holder = 0;
}

av_agent_id av_agent_serving(const struct av_agent_service *request)
{
	return find_server(request, 0);
}

av_member_id av_agent_owner(av_agent_id id)
{
	struct agent_table *agents = map_agents();
	uint64_t holder = agents ? agents->places[id % PLACES].holder : 0;

	return id && (av_agent_id)holder == id ? (av_member_id)(holder >> 32) : 0;
}
