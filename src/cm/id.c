/* An id's life before it connects: its options, its port, and listening. */
#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "cm/internal.h"
#include "cm/sysctls.h"
#include "diag/held.h"
#include "os/capability.h"
#include "os/fork.h"
#include "os/settings.h"
#include "topology/hosts.h"

#define FIRST_UNPRIVILEGED_PORT 1024
#define IPOIB_QKEY 0x0b1b

const struct av_cm_client *av_cm_client;

static struct av_list listeners = AV_LIST_INIT(listeners);
static unsigned random_left;

static void lock(void)
{
	pthread_mutex_lock(&av_cm_lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&av_cm_lock);
}

static void gone(struct av_peer *peer)
{
	av_cm_deliver_late(peer);
	av_cm_each_connection(peer, av_cm_peer_lost);
}

static void forget_parent(void)
{
	av_list_init(&listeners);
	random_left = 0;
	av_cm_forget_late();
	av_cm_transport_forget_parent();
	av_cm_registry_reset();
	pthread_mutex_init(&av_cm_lock, NULL);
}

void av_cm_start(const struct av_cm_client *client)
{
	static const struct av_fork_handlers handlers = {.child = forget_parent};
	static const struct av_cm_transport_ops ops = {av_cm_arrive, av_cm_request_returned, gone};

	av_on_fork(AV_FORK_CM, &handlers);
	lock();
	if (!av_cm_client)
		av_cm_registry_reset();
	av_cm_client = client;
	unlock();
	av_cm_transport_start(&ops);
}

uint32_t av_cm_random(void)
{
	static uint32_t numbers[64];

	if (!random_left && getrandom(numbers, sizeof(numbers), GRND_NONBLOCK) == sizeof(numbers))
		random_left = AV_COUNT(numbers);
	return random_left ? numbers[--random_left] : (uint32_t)av_now() * 2654435761U;
}

void av_cm_notify(struct av_cm_id *id, const struct av_cm_event *event)
{
	if (id->owner)
		av_cm_client->event(id, event);
}

struct av_cm_id *av_cm_create(uint16_t space, enum ibv_qp_type qp_type, void *owner)
{
	if (!av_cm_space_name(space)) {
		errno = EINVAL;
		return NULL;
	}
	struct av_cm_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	if (space != RDMA_PS_IB)
		qp_type = space == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD;
	id->owner = owner;
	id->qp_type = qp_type;
	id->source.space = space;
	id->qkey = space == RDMA_PS_IPOIB ? IPOIB_QKEY : AV_CM_UDP_QKEY;
	return id;
}

static int listen_on_wire(const struct av_cm_port *port, bool listening)
{
	const struct av_cm_address *address = &port->address;

	if (!av_settings()->net || av_gid_is_loopback(&address->gid))
		return 0;
	return av_mad_listen((uint64_t)port->space << 16 | address->port,
			     av_cm_is_wildcard(address) ? NULL : &address->gid, listening);
}

void av_cm_destroy(struct av_cm_id *id)
{
	id->owner = NULL;
	av_cm_port_release(id->claim);
	if (id->state == AV_CM_LISTENING) {
		av_list_remove(&id->node);
		listen_on_wire(&id->source, false);
	}
	av_cm_abandon(id);
	av_cm_retire(id);
}

static int update_port(struct av_cm_id *id, const struct av_cm_port *port, const char *call)
{
	struct av_cm_port holder;
	int error = id->claim ? av_cm_port_update(port, &id->claim, &holder) : 0;

	if (error)
		return av_cm_explain_taken(call, port, &holder, error);
	id->source = *port;
	return 0;
}

int av_cm_set_reusable(struct av_cm_id *id, bool reusable)
{
	struct av_cm_port port = id->source;

	if (reusable ? id->state == AV_CM_LISTENING : id->state != AV_CM_IDLE)
		return av_cm_wrong_state(id, "rdma_set_option(RDMA_OPTION_ID_REUSEADDR)");
	port.reusable = reusable;
	return update_port(id, &port, "rdma_set_option");
}

int av_cm_set_one_family(struct av_cm_id *id, bool one_family)
{
	struct av_cm_port port = id->source;

	if (id->state > AV_CM_BOUND)
		return av_cm_wrong_state(id, "rdma_set_option(RDMA_OPTION_ID_AFONLY)");
	id->family_chosen = true;
	port.one_family = one_family;
	return update_port(id, &port, "rdma_set_option");
}

int av_cm_set_ack_timeout(struct av_cm_id *id, uint8_t timeout)
{
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND)
		return EINVAL;
	id->ack_timeout = timeout & 0x1f;
	id->ack_timeout_chosen = true;
	return 0;
}

/* Programs try addresses and ports until one works, so a refusal is only a note. */
int av_cm_bind(struct av_cm_id *id, const struct av_cm_address *address)
{
	struct av_cm_port port = id->source, holder;
	struct av_cm_path path = {0};

	if (address->family == AF_UNSPEC)
		return EAFNOSUPPORT;
	if (id->state != AV_CM_IDLE)
		return av_cm_wrong_state(id, "rdma_bind_addr");
	if (!av_cm_is_wildcard(address) && !av_cm_locate(address, &path))
		return av_cm_report(AV_NOTE, "rdma_bind_addr failed with EADDRNOTAVAIL", address,
				    CM_FOREIGN_ADDRESS, 0);
	if (address->port && address->port < FIRST_UNPRIVILEGED_PORT &&
	    !av_has_capability(CAP_NET_BIND_SERVICE))
		return av_cm_report(AV_NOTE, "rdma_bind_addr failed with EACCES", address,
				    CM_PRIVILEGED_PORT, address->port);
	port.address = *address;
	if (!id->family_chosen)
		port.one_family = address->family != AF_INET6 || av_cm_sysctls()->ipv6_only;
	int error = av_cm_port_claim(&port, &id->claim, &holder);

	if (error)
		return address->port ? av_cm_explain_taken("rdma_bind_addr", &port, &holder, error)
				     : error;
	id->source = port;
	/* Linux attaches no device to loopback. libfabric would tell other hosts that address. */
	if (!(av_settings()->net || av_in_cluster()) || !av_gid_is_loopback(&address->gid))
		id->path = path;
	id->state = AV_CM_BOUND;
	av_forget_tries();
	return 0;
}

void av_cm_narrow(struct av_cm_id *id, const struct av_cm_address *address)
{
	struct av_cm_port holder;

	id->source.address.gid = address->gid;
	id->source.address.scope = address->scope;
	/* If this fails, the wider claim stands. */
	av_cm_port_update(&id->source, &id->claim, &holder);
}

int av_cm_listen(struct av_cm_id *id)
{
	int error = 0;

	if (id->state == AV_CM_IDLE)
		error = av_cm_bind(id, &(struct av_cm_address){.family = AF_INET});
	if (error)
		return error;
	if (id->state != AV_CM_BOUND)
		return av_cm_wrong_state(id, "rdma_listen");
	struct av_cm_port port = id->source;

	port.reusable = false;
	port.listening = true;
	/* The wire comes first: whoever sees the port listening may tell another host at once. */
	error = listen_on_wire(&port, true);
	if (error)
		return error;
	error = update_port(id, &port, "rdma_listen");
	if (error) {
		listen_on_wire(&port, false);
		return error;
	}
	id->state = AV_CM_LISTENING;
	av_list_append(&listeners, &id->node);
	return 0;
}

struct av_cm_id *av_cm_find_listener(uint16_t space, const struct av_cm_address *address)
{
	av_list_each(node, &listeners) {
		struct av_cm_id *id = av_container(node, struct av_cm_id, node);

		if (av_cm_port_serves(&id->source, space, address))
			return id;
	}
	return NULL;
}
