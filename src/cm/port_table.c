/*
 * A hash table in shared memory with no lock, so that no stopped or killed process holds up a bind.
 *
 * A binder takes a free slot, announces its wish there as TENTATIVE, and only then looks for
 * rivals. Every access is sequentially consistent, so of two rivals at least one sees the other.
 * One that sees a TENTATIVE rival withdraws and tries again; one that sees none turns FIRM. An
 * address is written only while its slot is FILLING, and counts only if the head is the same after
 * reading it.
 */
#include "cm/port_table.h"

#include <errno.h>
#include <unistd.h>

#include "cm/sysctls.h"
#include "os/clock.h"
#include "os/fork.h"
#include "topology/hosts.h"

#define BUCKETS 4096
#define SLOTS_PER_BUCKET 32
#define SLOTS (BUCKETS * SLOTS_PER_BUCKET)
/* Linux's default range. */
/* A rival that stays TENTATIVE this long is stopped, and counts as the holder. */
#define RIVAL_TIMEOUT (200 * AV_MILLISECOND)

enum slot_state {
	FREE,
	FILLING,
	TENTATIVE,
	FIRM
};

union head {
	uint64_t word;
	struct {
		av_member_id member;
		uint16_t port;
		uint16_t space : 9, state : 2, family : 2;
		uint16_t listening : 1, reusable : 1, one_family : 1;
	};
};

struct slot {
	_Atomic uint64_t head, address[2];
};

struct table {
	_Atomic uint32_t reach[BUCKETS]; /* how many slots, from its own on, a bucket has used */
	struct slot slots[SLOTS];
};

static const uint16_t families[4] = {AF_UNSPEC, AF_INET, AF_INET6, AF_IB};

static struct table *table;
static uint32_t table_generation, claims_held, next_ephemeral;

static int map_table(void)
{
	if (table && table_generation == av_fork_generation)
		return 0;
	table = av_fabric_map_table("cm-ports", sizeof(*table));
	table_generation = av_fork_generation;
	claims_held = 0;
	return table ? 0 : errno;
}

static uint32_t slot_index(uint16_t port, uint32_t step)
{
	return (port % BUCKETS * SLOTS_PER_BUCKET + step) % SLOTS;
}

static uint32_t reach(uint16_t port)
{
	uint32_t steps = table->reach[port % BUCKETS];

	return AV_MIN(steps, SLOTS);
}

static uint64_t make_head(const struct av_cm_port *port, enum slot_state state)
{
	union head head = {.member = av_fabric_self(),
			   .port = port->address.port,
			   .space = port->space,
			   .state = state,
			   .listening = port->listening,
			   .reusable = port->reusable,
			   .one_family = port->one_family};

	for (unsigned i = 0; i < AV_COUNT(families); i++)
		if (families[i] == port->address.family)
			head.family = i;
	return head.word;
}

static bool free_if_dead(struct slot *slot, union head head)
{
	if (head.member == av_fabric_self() || av_fabric_alive(head.member))
		return false;
	atomic_compare_exchange_strong(&slot->head, &head.word, 0);
	return true;
}

/* FREE unless the slot has a living holder of that port number, or with 0 of any. */
static enum slot_state read_slot(uint32_t index, uint16_t number, struct av_cm_port *port)
{
	struct slot *slot = &table->slots[index];
	union head head;
	uint64_t address[2];

	do {
		head.word = slot->head;
		if (head.state < TENTATIVE || (number && head.port != number))
			return FREE;
		address[0] = slot->address[0];
		address[1] = slot->address[1];
	} while (slot->head != head.word);
	if (free_if_dead(slot, head))
		return FREE;
	*port = (struct av_cm_port){.member = head.member,
				    .space = head.space,
				    .address = {.family = families[head.family], .port = head.port},
				    .listening = head.listening,
				    .reusable = head.reusable,
				    .one_family = head.one_family};
	memcpy(&port->address.gid, address, sizeof(address));
	return head.state;
}

static av_cm_claim announce(const struct av_cm_port *port)
{
	uint16_t number = port->address.port;
	uint64_t address[2];

	memcpy(address, &port->address.gid, sizeof(address));
	for (uint32_t step = 0; step < SLOTS; step++) {
		struct slot *slot = &table->slots[slot_index(number, step)];
		union head head = {slot->head};

		if ((head.word && !free_if_dead(slot, head)) ||
		    !atomic_compare_exchange_strong(&slot->head, &(uint64_t){0},
						    make_head(port, FILLING)))
			continue;
		for (uint32_t known = 0; known <= step;)
			if (atomic_compare_exchange_strong(&table->reach[number % BUCKETS], &known,
							   step + 1))
				break;
		slot->address[0] = address[0];
		slot->address[1] = address[1];
		slot->head = make_head(port, TENTATIVE);
		claims_held++;
		return slot_index(number, step) + 1;
	}
	return 0;
}

void av_cm_port_release(av_cm_claim claim)
{
	if (!claim)
		return;
	table->slots[claim - 1].head = 0;
	claims_held--;
}

static int conflict(const struct av_cm_port *a, const struct av_cm_port *b)
{
	if (a->space != b->space || (a->reusable && b->reusable) ||
	    (a->one_family && b->one_family && a->address.family != b->address.family))
		return 0;
	if (av_cm_is_wildcard(&a->address) || av_cm_is_wildcard(&b->address))
		return EADDRNOTAVAIL;
	return av_gid_equal(&a->address.gid, &b->address.gid) ? EADDRINUSE : 0;
}

/* Returns the state of a rival, or FREE if there is none. */
static enum slot_state find_rival(const struct av_cm_port *port, av_cm_claim own,
				  av_cm_claim replaced, struct av_cm_port *rival)
{
	uint16_t number = port->address.port;

	for (uint32_t step = 0, steps = reach(number); step < steps; step++) {
		uint32_t index = slot_index(number, step);

		if (index + 1 == own || index + 1 == replaced)
			continue;
		enum slot_state state = read_slot(index, number, rival);

		if (state != FREE && av_fabric_host(rival->member) == av_own_host() &&
		    conflict(port, rival))
			return state;
	}
	return FREE;
}

static int replace_claim(const struct av_cm_port *port, const struct av_cm_port *tested,
			 av_cm_claim *claim, struct av_cm_port *holder)
{
	uint64_t deadline = av_now() + RIVAL_TIMEOUT;

	for (;;) {
		av_cm_claim own = announce(port);

		if (!own)
			return ENOMEM;
		enum slot_state rival = find_rival(tested, own, *claim, holder);

		if (rival == FREE) {
			table->slots[own - 1].head = make_head(port, FIRM);
			av_cm_port_release(*claim);
			*claim = own;
			return 0;
		}
		av_cm_port_release(own);
		if (rival == FIRM || av_now() > deadline)
			return conflict(tested, holder);
		usleep(av_now() % 251);
	}
}

int av_cm_port_update(const struct av_cm_port *port, av_cm_claim *claim, struct av_cm_port *holder)
{
	return replace_claim(port, port, claim, holder);
}

/* Each member cycles through a window that fits its needs, and so touches little of the table. */
static int claim_ephemeral(struct av_cm_port *port, av_cm_claim *claim)
{
	const struct av_cm_sysctls *range = av_cm_sysctls();
	uint32_t base =
		(uint32_t)((av_fabric_self() + (uint64_t)getpid()) * 7919 % range->port_count);
	struct av_cm_port unshared = *port, holder;

	unshared.reusable = false;
	next_ephemeral %= 2 * claims_held + 64;
	for (unsigned tries = 0; tries < range->port_count; tries++) {
		port->address.port = (uint16_t)(range->first_port +
						(base + next_ephemeral++) % range->port_count);
		unshared.address.port = port->address.port;
		if (!replace_claim(port, &unshared, claim, &holder))
			return 0;
	}
	port->address.port = 0;
	return EADDRNOTAVAIL;
}

int av_cm_port_claim(struct av_cm_port *port, av_cm_claim *claim, struct av_cm_port *holder)
{
	int error = map_table();

	*claim = 0;
	if (error)
		return error;
	return port->address.port ? av_cm_port_update(port, claim, holder)
				  : claim_ephemeral(port, claim);
}

bool av_cm_port_serves(const struct av_cm_port *port, uint16_t space,
		       const struct av_cm_address *address)
{
	bool same_family = port->address.family == address->family;

	if (port->space != space || port->address.port != address->port)
		return false;
	if (av_cm_is_wildcard(&port->address))
		return same_family || (!port->one_family && address->family == AF_INET);
	return same_family && av_gid_equal(&port->address.gid, &address->gid);
}

int av_cm_each_port(uint16_t number, void (*visit)(const struct av_cm_port *port, void *argument),
		    void *argument)
{
	int error = map_table();
	struct av_cm_port port;

	if (error)
		return error;
	for (uint32_t bucket = 0; bucket < (number ? 1 : BUCKETS); bucket++) {
		uint16_t home = number ? number : (uint16_t)bucket;

		for (uint32_t step = 0, steps = reach(home); step < steps; step++)
			if (read_slot(slot_index(home, step), number, &port) == FIRM &&
			    port.address.port % BUCKETS == home % BUCKETS)
				visit(&port, argument);
	}
	return 0;
}

struct search {
	uint16_t space;
	const struct av_cm_address *address;
	unsigned host;
	struct av_cm_port found;
};

static void consider(const struct av_cm_port *port, void *argument)
{
	struct search *search = argument;

	if (!search->found.listening && av_fabric_host(port->member) == search->host &&
	    av_cm_port_serves(port, search->space, search->address))
		search->found = *port;
}

struct av_cm_port av_cm_port_holder(uint16_t space, const struct av_cm_address *address)
{
	const struct av_port *owner = av_cluster_port_at(&address->gid);
	struct search search = {space, address, owner ? owner->device->host : av_own_host(), {0}};

	if (address->port)
		av_cm_each_port(address->port, consider, &search);
	return search.found;
}
