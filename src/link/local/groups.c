/*
 * The members of multicast groups on this host. A place is taken by one compare-and-swap that names
 * the process, filled in, and then released with the QP's number. A reader checks that word again
 * after reading the group. The places of dead processes are swept up as the table grows.
 */
#include "link/local/groups.h"

#include <errno.h>
#include <stdio.h>

#include "topology/hosts.h"

#define PLACES (AV_MAX_MULTICAST_GROUPS * AV_MAX_MULTICAST_QPS)
#define SWEEP_EVERY 64

struct place {
	_Atomic uint64_t holder; /* the member above the QP number */
	_Atomic uint64_t group[2];
};

struct table {
	_Atomic uint32_t used;
	struct place places[PLACES];
};

static struct table *_Atomic table;
static struct av_lock table_lock;

void av_groups_after_fork(void)
{
	av_store(&table, NULL);
	table_lock = (struct av_lock){0};
}

/* The hosts of a cluster share one table, unless the wire carries what passes between them. */
static struct table *map_anew(void)
{
	char name[24];

	snprintf(name, sizeof(name), "groups-%u", av_settings()->net ? av_own_host() : 0);
	return av_fabric_map_table(name, sizeof(struct table));
}

static struct table *map_table(void)
{
	if (!av_acquire(&table)) {
		av_lock(&table_lock);
		if (!av_load(&table))
			av_release(&table, map_anew());
		av_unlock(&table_lock);
	}
	return av_load(&table);
}

static uint32_t used_places(struct table *groups)
{
	uint32_t used = atomic_load(&groups->used);

	return AV_MIN(used, (uint32_t)PLACES);
}

/* The place's holder, if it is a member of this group; else 0. */
static uint64_t holder_in(struct place *place, const union ibv_gid *group)
{
	uint64_t holder = av_acquire(&place->holder);

	if (!(uint32_t)holder || av_acquire(&place->group[0]) != group->global.subnet_prefix ||
	    av_acquire(&place->group[1]) != group->global.interface_id)
		return 0;
	return av_acquire(&place->holder) == holder ? holder : 0;
}

static void sweep(struct table *groups)
{
	av_member_id living = av_self->id;

	for (uint32_t i = 0; i < used_places(groups); i++) {
		uint64_t holder = av_load(&groups->places[i].holder);

		if (!holder || holder >> 32 == living)
			continue;
		if (av_fabric_alive((av_member_id)(holder >> 32)))
			living = (av_member_id)(holder >> 32);
		else
			atomic_compare_exchange_strong(&groups->places[i].holder, &holder, 0);
	}
}

static struct place *take_place(struct table *groups)
{
	if (used_places(groups) % SWEEP_EVERY == 0)
		sweep(groups);
	for (uint32_t i = 0; i < PLACES; i++) {
		uint64_t nobody = 0;

		if (av_load(&groups->places[i].holder) ||
		    !atomic_compare_exchange_strong(&groups->places[i].holder, &nobody,
						    (uint64_t)av_self->id << 32))
			continue;
		for (uint32_t used = atomic_load(&groups->used); used <= i;)
			atomic_compare_exchange_weak(&groups->used, &used, i + 1);
		return &groups->places[i];
	}
	return NULL;
}

int av_group_changed(struct av_qp *qp, const union ibv_gid *group, bool member)
{
	struct table *groups = map_table();
	uint64_t holder = (uint64_t)av_self->id << 32 | qp->ibv.qp_num;

	if (!member) {
		for (uint32_t i = 0; groups && i < used_places(groups); i++)
			if (holder_in(&groups->places[i], group) == holder)
				av_release(&groups->places[i].holder, 0);
		return 0;
	}
	struct place *place = groups ? take_place(groups) : NULL;

	if (!place)
		return av_fail_call("ibv_attach_mcast", "member of a multicast group", EXHAUSTED,
				    (uint64_t)PLACES);
	av_release(&place->group[0], group->global.subnet_prefix);
	av_release(&place->group[1], group->global.interface_id);
	av_release(&place->holder, holder);
	return 0;
}

uint32_t av_group_next(const union ibv_gid *group, uint32_t *position)
{
	struct table *groups = map_table();

	for (; groups && *position < used_places(groups); ++*position) {
		uint64_t holder = holder_in(&groups->places[*position], group);
		uint32_t number = holder & AV_NUMBER_MASK;

		/* A dead member's number may have gone to another process. */
		if (holder && av_block_owner(number / AV_NUMBERS_PER_BLOCK) == holder >> 32)
			return number;
	}
	return 0;
}

bool av_group_list(union ibv_gid *group, uint32_t *position)
{
	struct table *groups = map_table();

	while (groups && *position < used_places(groups)) {
		struct place *place = &groups->places[(*position)++];

		group->global.subnet_prefix = av_acquire(&place->group[0]);
		group->global.interface_id = av_acquire(&place->group[1]);
		if (av_fabric_alive((av_member_id)(holder_in(place, group) >> 32)))
			return true;
	}
	return false;
}
