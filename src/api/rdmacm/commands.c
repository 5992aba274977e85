/* The commands that librdmacm writes to an event channel. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "api/rdmacm/channel.h"
#include "api/rdmacm/device.h"
#include "api/rdmacm/stuck.h"
#include "api/rdmacm/translate.h"
#include "diag/chaos/choice.h"
#include "diag/fault.h"
#include "diag/report.h"
#include "diag/site.h"

#define MAX_BACKLOG 1024

/* Linux 6.18 added this command and these events, so the installed headers may lack them. */
enum {
	CMD_WRITE_CM_EVENT = 24,
	EVENT_USER = 18,
	EVENT_INTERNAL = 19, /* librdmacm's own, for rdma_resolve_addrinfo */
};

struct write_event {
	uint32_t id, reserved, event, status;
	uint64_t argument;
};

struct call {
	struct av_ucm_channel *channel;
	int fd, cancel_state;
	bool wants_event;
	int flags;                    /* of the descriptor as that call began, or -1 */
	struct av_ucm_object *object; /* the one that the command names */
	struct av_cm_id *id;
	union {
		struct rdma_ucm_create_id create_id;
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_addr resolve_addr;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_init_qp_attr init_qp_attr;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join_ip_mcast;
		struct rdma_ucm_join_mcast join_mcast;
		struct rdma_ucm_set_option set_option;
		struct rdma_ucm_migrate_id migrate_id;
		struct write_event write_event;
	} in;
	union {
		uint32_t number;
		struct rdma_ucm_event_resp event;
		struct rdma_ucm_query_route_resp route;
		struct rdma_ucm_query_addr_resp addresses;
		struct ib_uverbs_qp_attr qp_attr;
		struct {
			uint32_t count, reserved;
			struct ib_path_rec_data first;
		} paths;
	} out;
};

static int create_id(struct call *call)
{
	const struct rdma_ucm_create_id *in = &call->in.create_id;
	struct av_ucm_object *object = av_ucm_object_create(call->channel, NULL, in->uid);

	if (!object)
		return ENOMEM;
	object->id = av_cm_create(in->ps, in->qp_type, object);
	if (!object->id) {
		int error = errno;

		av_ucm_object_destroy(object);
		return error;
	}
	call->out.number = object->handle;
	return 0;
}

static int destroy(struct call *call)
{
	struct av_ucm_object *object = call->object;

	call->out.number = object->events_reported;
	if (object->id)
		av_ucm_watch_wait("rdma_destroy_id", object->uid, object->events_reported);
	av_ucm_object_destroy(object);
	av_ucm_channel_await_reader(call->channel);
	return 0;
}

static int write_event(struct call *call)
{
	const struct write_event *in = &call->in.write_event;

	if (in->event != EVENT_USER && in->event != EVENT_INTERNAL)
		return EINVAL;
	return av_ucm_queue_own_event(call->object, in->event, in->status, in->argument) ? 0
											 : ENOMEM;
}

static int bind_to(struct call *call, const void *sockaddr, size_t size)
{
	struct av_cm_address address;

	if (!av_cm_address_import(sockaddr, size, &address))
		return EINVAL;
	/* Closing a channel frees its ports, which the engine may not have seen yet. */
	av_ucm_reap_channels();
	return av_cm_bind(call->id, &address);
}

static int bind_ip(struct call *call)
{
	return bind_to(call, &call->in.bind_ip.addr, sizeof(call->in.bind_ip.addr));
}

static int bind_any(struct call *call)
{
	const struct rdma_ucm_bind *in = &call->in.bind;

	return bind_to(call, &in->addr, AV_MIN(in->addr_size, sizeof(in->addr)));
}

static int resolve(struct call *call, const void *from, size_t from_size, const void *to,
		   size_t to_size)
{
	struct av_cm_address source, destination;

	if (!av_cm_address_import(from, from_size, &source) ||
	    !av_cm_address_import(to, to_size, &destination) || destination.family == AF_UNSPEC)
		return EINVAL;
	return av_cm_resolve_address(call->id, &source, &destination);
}

static int resolve_ip(struct call *call)
{
	const struct rdma_ucm_resolve_ip *in = &call->in.resolve_ip;

	return resolve(call, &in->src_addr, sizeof(in->src_addr), &in->dst_addr,
		       sizeof(in->dst_addr));
}

static int resolve_addr(struct call *call)
{
	const struct rdma_ucm_resolve_addr *in = &call->in.resolve_addr;

	return resolve(call, &in->src_addr, AV_MIN(in->src_size, sizeof(in->src_addr)),
		       &in->dst_addr, AV_MIN(in->dst_size, sizeof(in->dst_addr)));
}

static int resolve_route(struct call *call)
{
	return av_cm_resolve_route(call->id, NULL);
}

static int query_route(struct call *call)
{
	av_ucm_export_route(call->id, &call->out.route);
	return 0;
}

static int query(struct call *call)
{
	uint32_t option = call->in.query.option;

	if (option == RDMA_USER_CM_QUERY_ADDR || option == RDMA_USER_CM_QUERY_GID) {
		av_ucm_export_addresses(call->id, option == RDMA_USER_CM_QUERY_GID,
					&call->out.addresses);
		return 0;
	}
	if (option != RDMA_USER_CM_QUERY_PATH)
		return ENOSYS;
	call->out.paths.count = call->id->path.complete;
	if (call->id->path.complete)
		av_ucm_export_path(call->id, &call->out.paths.first);
	return 0;
}

static int connect_id(struct call *call)
{
	const struct rdma_ucm_connect *in = &call->in.connect;
	struct av_cm_terms terms = av_ucm_import_terms(&in->conn_param, &in->ece);

	return in->conn_param.valid ? av_cm_connect(call->id, &terms) : EINVAL;
}

static int listen_id(struct call *call)
{
	uint32_t backlog = call->in.listen.backlog;
	int error = av_cm_listen(call->id);

	if (!error)
		call->object->backlog = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	return error;
}

static int accept_id(struct call *call)
{
	const struct rdma_ucm_accept *in = &call->in.accept;
	struct av_cm_terms terms = av_ucm_import_terms(&in->conn_param, &in->ece);
	int error = av_cm_accept(call->id, in->conn_param.valid ? &terms : NULL);

	if (!error && in->conn_param.valid)
		call->object->uid = in->uid;
	return error;
}

static int reject_id(struct call *call)
{
	const struct rdma_ucm_reject *in = &call->in.reject;
	enum av_cm_reason reason = in->reason ? in->reason : AV_CM_REJ_CONSUMER;

	if (reason != AV_CM_REJ_CONSUMER && reason != AV_CM_REJ_VENDOR_OPTION)
		return EINVAL;
	return av_cm_reject(call->id, reason,
			    &(struct av_cm_terms){.private_data = in->private_data,
						  .private_length = in->private_data_len});
}

static int disconnect_id(struct call *call)
{
	return av_cm_disconnect(call->id);
}

static int init_qp_attr(struct call *call)
{
	struct ibv_qp_attr attr = {.qp_state = call->in.init_qp_attr.qp_state};
	int mask, error = call->in.init_qp_attr.qp_state > IBV_QPS_ERR
				  ? EINVAL
				  : av_cm_qp_attr(call->id, &attr, &mask);

	if (!error)
		av_ucm_export_qp_attr(&attr, mask, &call->out.qp_attr);
	return error;
}

static void wake(void *channel)
{
	pthread_mutex_lock(&av_cm_lock);
	((struct av_ucm_channel *)channel)->sleepers--;
}

static void cancelled(void *channel)
{
	wake(channel);
	av_ucm_channel_settle(channel, -1);
	av_ucm_channel_put(channel);
	pthread_mutex_unlock(&av_cm_lock);
}

/* Like a sleep in the kernel, sem_wait can be cancelled and honours SA_RESTART. */
static int sleep_on(struct av_ucm_channel *channel, int cancel_state)
{
	int error;

	channel->sleepers++;
	pthread_mutex_unlock(&av_cm_lock);
	pthread_cleanup_push(cancelled, channel);
	pthread_setcancelstate(cancel_state, NULL);
	error = sem_wait(&channel->wake_up) ? errno : 0;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cleanup_pop(false);
	wake(channel);
	return error;
}

static bool is_woken(void *channel)
{
	return !sem_trywait(&((struct av_ucm_channel *)channel)->wake_up);
}

/* As in the kernel, a thread that is waiting stays so if another closes the descriptor. */
static int await_event(struct call *call)
{
	struct av_ucm_channel *channel = call->channel;
	int error = 0;

	if (av_ucm_take_event(channel, &call->out.event))
		return 0;
	if (call->flags < 0 || call->flags & O_NONBLOCK)
		return call->flags < 0 ? EBADF : EAGAIN;
	/* Wake-ups for events that are already taken. */
	while (!channel->sleepers && is_woken(channel))
		continue;
	channel->sleepers++;
	av_cm_watch(is_woken, channel);
	channel->sleepers--;
	while (!error && !av_ucm_take_event(channel, &call->out.event))
		error = sleep_on(channel, call->cancel_state);
	return error;
}

static int get_event(struct call *call)
{
	call->channel->reader_away = false;
	int error = await_event(call);

	call->channel->reader = pthread_self();
	call->channel->reader_away = !error && !(call->flags & O_NONBLOCK);
	return error;
}

static int set_id_option(struct av_cm_id *id, uint32_t name, const void *value, size_t size)
{
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
	int number;

	if (name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return ENOSYS;
	if (size != (is_byte ? 1 : sizeof(number)))
		return EINVAL;
	if (is_byte)
		number = *(const uint8_t *)value;
	else
		memcpy(&number, value, sizeof(number));
	switch (name) {
	case RDMA_OPTION_ID_TOS:
		id->type_of_service = (uint8_t)number;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		return av_cm_set_reusable(id, number);
	case RDMA_OPTION_ID_AFONLY:
		return av_cm_set_one_family(id, number);
	default:
		return av_cm_set_ack_timeout(id, (uint8_t)number);
	}
}

static int set_option(struct call *call)
{
	const struct rdma_ucm_set_option *in = &call->in.set_option;
	const void *value = av_pointer(in->optval);
	struct av_cm_path path;

	if (!value)
		return EFAULT;
	if (in->level == RDMA_OPTION_ID)
		return set_id_option(call->id, in->optname, value, in->optlen);
	if (in->level != RDMA_OPTION_IB || in->optname != RDMA_OPTION_IB_PATH)
		return ENOSYS;
	return av_ucm_import_path(value, in->optlen, &path) ? av_cm_resolve_route(call->id, &path)
							    : EINVAL;
}

static int notify(struct call *call)
{
	return call->in.notify.event == IBV_EVENT_COMM_EST ? av_cm_data_arrived(call->id) : EINVAL;
}

static int join(struct call *call, uint64_t uid, const void *sockaddr, size_t size)
{
	struct av_cm_address address;
	struct av_cm_event joined;
	int error = av_cm_address_import(sockaddr, size, &address)
			    ? av_cm_join(call->id, &address, &joined)
			    : EINVAL;

	if (error)
		return error;
	struct av_ucm_object *group = av_ucm_object_create(call->channel, call->object, uid);

	if (!group)
		return ENOMEM;
	if (!av_ucm_queue_event(group, &joined, NULL)) {
		av_ucm_object_destroy(group);
		return ENOMEM;
	}
	call->out.number = group->handle;
	return 0;
}

static int join_ip_mcast(struct call *call)
{
	const struct rdma_ucm_join_ip_mcast *in = &call->in.join_ip_mcast;

	return join(call, in->uid, &in->addr, sizeof(in->addr));
}

static int join_mcast(struct call *call)
{
	const struct rdma_ucm_join_mcast *in = &call->in.join_mcast;

	if (in->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return EINVAL;
	return join(call, in->uid, &in->addr, AV_MIN(in->addr_size, sizeof(in->addr)));
}

/* It is written to the new channel, and names the old one. */
static int migrate_id(struct call *call)
{
	struct av_ucm_object *object = av_ucm_object_find(call->in.migrate_id.id);
	int old_fd = (int)call->in.migrate_id.fd;
	struct stat status;

	if (!object || !object->id || fstat(old_fd, &status))
		return ENOENT;
	struct av_ucm_channel *old = object->channel;

	if (!old || old->inode != status.st_ino)
		return EINVAL;
	av_ucm_object_move(object, call->channel);
	av_ucm_channel_settle(old, old_fd);
	av_ucm_watch_wait("rdma_migrate_id", object->uid, object->events_reported);
	call->out.number = object->events_reported;
	return 0;
}

enum target {
	CHANNEL,
	ID,
	GROUP
};

/* Older libraries send less and expect less. A response's address leads its command, save one. */
struct command {
	int (*run)(struct call *call);
	enum target target;
	uint16_t handle_offset, response_offset, least_out, most_out;
};

#define ON(target, type) target, offsetof(struct rdma_ucm_##type, id)
#define NUMBER sizeof(uint32_t), sizeof(uint32_t)
#define UP_TO(type, newer_member) offsetof(struct type, newer_member), sizeof(struct type)

static const struct command commands[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = {create_id, CHANNEL, 0,
					offsetof(struct rdma_ucm_create_id, response), NUMBER},
	[RDMA_USER_CM_CMD_DESTROY_ID] = {destroy, ON(ID, destroy_id), 0, NUMBER},
	[RDMA_USER_CM_CMD_BIND_IP] = {bind_ip, ON(ID, bind_ip), 0, 0, 0},
	[RDMA_USER_CM_CMD_RESOLVE_IP] = {resolve_ip, ON(ID, resolve_ip), 0, 0, 0},
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = {resolve_route, ON(ID, resolve_route), 0, 0, 0},
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = {query_route, ON(ID, query), 0,
					  UP_TO(rdma_ucm_query_route_resp, ibdev_index)},
	[RDMA_USER_CM_CMD_CONNECT] = {connect_id, ON(ID, connect), 0, 0, 0},
	[RDMA_USER_CM_CMD_LISTEN] = {listen_id, ON(ID, listen), 0, 0, 0},
	[RDMA_USER_CM_CMD_ACCEPT] = {accept_id, ON(ID, accept), 0, 0, 0},
	[RDMA_USER_CM_CMD_REJECT] = {reject_id, ON(ID, reject), 0, 0, 0},
	[RDMA_USER_CM_CMD_DISCONNECT] = {disconnect_id, ON(ID, disconnect), 0, 0, 0},
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = {init_qp_attr, ON(ID, init_qp_attr), 0,
					   UP_TO(ib_uverbs_qp_attr, reserved)},
	[RDMA_USER_CM_CMD_GET_EVENT] = {get_event, CHANNEL, 0, 0,
					UP_TO(rdma_ucm_event_resp, reserved)},
	[RDMA_USER_CM_CMD_SET_OPTION] = {set_option, ON(ID, set_option), 0, 0, 0},
	[RDMA_USER_CM_CMD_NOTIFY] = {notify, ON(ID, notify), 0, 0, 0},
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = {join_ip_mcast, ON(ID, join_ip_mcast), 0, NUMBER},
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = {destroy, ON(GROUP, destroy_id), 0, NUMBER},
	[RDMA_USER_CM_CMD_MIGRATE_ID] = {migrate_id, CHANNEL, 0, 0, NUMBER},
	[RDMA_USER_CM_CMD_QUERY] = {query, ON(ID, query), 0,
				    sizeof(struct rdma_ucm_query_path_resp),
				    sizeof(struct rdma_ucm_query_addr_resp)},
	[RDMA_USER_CM_CMD_BIND] = {bind_any, ON(ID, bind), 0, 0, 0},
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] = {resolve_addr, ON(ID, resolve_addr), 0, 0, 0},
	[RDMA_USER_CM_CMD_JOIN_MCAST] = {join_mcast, ON(ID, join_mcast), 0, NUMBER},
	[CMD_WRITE_CM_EVENT] = {write_event, ID, offsetof(struct write_event, id), 0, 0, 0},
};

/* The calls that --fault can fail. */
static const char *const fallible[AV_COUNT(commands)] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = "rdma_create_id",
	[RDMA_USER_CM_CMD_BIND_IP] = "rdma_bind_addr",
	[RDMA_USER_CM_CMD_BIND] = "rdma_bind_addr",
	[RDMA_USER_CM_CMD_RESOLVE_IP] = "rdma_resolve_addr",
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] = "rdma_resolve_addr",
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = "rdma_resolve_route",
	[RDMA_USER_CM_CMD_LISTEN] = "rdma_listen",
	[RDMA_USER_CM_CMD_CONNECT] = "rdma_connect",
	[RDMA_USER_CM_CMD_ACCEPT] = "rdma_accept",
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = "rdma_join_multicast",
	[RDMA_USER_CM_CMD_JOIN_MCAST] = "rdma_join_multicast",
};

static int find_target(struct call *call, const struct command *command)
{
	uint32_t handle;

	if (command->target == CHANNEL)
		return 0;
	memcpy(&handle, (const char *)&call->in + command->handle_offset, sizeof(handle));
	call->object = av_ucm_object_find(handle);
	if (!call->object || (call->object->id ? ID : GROUP) != command->target)
		return ENOENT;
	call->id = call->object->id;
	return call->object->channel == call->channel ? 0 : EINVAL;
}

static int execute(struct call *call, const void *data, size_t length)
{
	struct rdma_ucm_cmd_hdr header;
	uint64_t response;

	if (length < sizeof(header))
		return EINVAL;
	if (!data)
		return EFAULT;
	memcpy(&header, data, sizeof(header));
	if (header.cmd >= AV_COUNT(commands) || sizeof(header) + header.in > length)
		return EINVAL;
	const struct command *command = &commands[header.cmd];

	if (!command->run)
		return ENOSYS;
	memcpy(&call->in, (const char *)data + sizeof(header), AV_MIN(header.in, sizeof(call->in)));
	memcpy(&response, (const char *)&call->in + command->response_offset, sizeof(response));
	if (header.out < command->least_out)
		return ENOSPC;
	if (command->most_out && !response)
		return EFAULT;
	int error = find_target(call, command);

	/* The active side sends an ACCEPT too, from inside rdma_get_cm_event. */
	if (!error && fallible[header.cmd] && !(call->id && call->id->state == AV_CM_REP_RECEIVED))
		error = av_fault_call(fallible[header.cmd]);
	if (!error)
		error = command->run(call);
	if (!error && command->most_out)
		memcpy(av_pointer(response), &call->out, AV_MIN(header.out, command->most_out));
	return error;
}

static int refuse_inherited(int fd)
{
	struct av_cause cause = {AV_CAUSE_CM_INHERITED, {(uint64_t)fd}};

	/* A child that only cleans up what it inherited gets here too, and comes to no harm. */
	av_report(&(struct av_report){.severity = AV_WARNING,
				      .cause = &cause,
				      .what = "An rdma_cm call failed with EACCES"});
	return av_outcome(&cause).error;
}

static bool wants_event(const void *data, size_t length)
{
	struct rdma_ucm_cmd_hdr header;

	if (!data || length < sizeof(header))
		return false;
	memcpy(&header, data, sizeof(header));
	return header.cmd == RDMA_USER_CM_CMD_GET_EVENT;
}

/*
 * Another thread may have closed the channel while this one waited for the lock. The kernel holds
 * the file for the whole call, and rping counts on its last wait never returning.
 */
static int find_channel(struct call *call, const struct stat *status)
{
	call->channel = av_ucm_channel_find(status);
	if (call->channel)
		return 0;
	if (av_ucm_is_end_of(call->fd, status->st_ino))
		return refuse_inherited(call->fd);
	if (call->wants_event)
		call->channel = av_ucm_channel_make();
	return call->channel ? 0 : EBADF;
}

/* --chaos lets the peer act on a command before its caller goes on. */
static void return_slowly(const void *data)
{
	struct rdma_ucm_cmd_hdr header;

	memcpy(&header, data, sizeof(header));
	if (header.cmd == RDMA_USER_CM_CMD_CONNECT || header.cmd == RDMA_USER_CM_CMD_ACCEPT)
		av_chaos_sleep(
			av_chaos_hold(AV_SLOW_CM_CALL, av_site_of_program(), fallible[header.cmd]));
}

ssize_t av_rdmacm_write(int fd, const struct stat *status, const void *data, size_t length)
{
	struct call call;
	int error;

	memset(&call, 0, sizeof(call));
	call.fd = fd;
	call.wants_event = wants_event(data, length);
	call.flags = call.wants_event ? fcntl(fd, F_GETFL) : -1;
	pthread_testcancel();
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call.cancel_state);
	pthread_mutex_lock(&av_cm_lock);
	error = find_channel(&call, status);
	if (!error) {
		error = execute(&call, data, length);
		av_ucm_channel_settle(call.channel, error == EBADF ? -1 : fd);
		av_ucm_channel_put(call.channel);
	}
	pthread_mutex_unlock(&av_cm_lock);
	if (!error && av_chaos_has(AV_SLOW_CM_CALL))
		return_slowly(data);
	pthread_setcancelstate(call.cancel_state, NULL);
	if (error)
		errno = error;
	return error ? -1 : (ssize_t)length;
}
