/* The agents of one descriptor, and their requests that await a response. Under av_files_lock. */
#include "api/umad/device.h"

#include <errno.h>
#include <rdma/ib_user_mad.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/clock.h"
#include "os/emulated_file.h"
#include "subnet/delivery.h"
#include "topology/links.h"
#include "wire/management.h"

#define MAX_AGENTS 32
#define LAST_ORDINARY_CLASS 0x4f
#define OWN_QKEY 0x80000000U /* with this bit, a QP sends its own Q_Key */

struct agent {
	av_agent_id id; /* 0 while unused */
	bool uses_rmpp; /* and leaves the segments to us */
};

struct request {
	struct av_list node;
	uint64_t deadline, retries_left;
	struct ib_user_mad_hdr header;
	size_t length;
	uint8_t mad[];
};

struct umad {
	struct av_file file;
	const struct av_port *port;
	size_t header_bytes;
	bool used; /* the header's size is settled */
	struct agent agents[MAX_AGENTS];
	struct av_list requests;
	struct av_timer timer;
};

static const struct av_file_ops ops;

static struct umad *umad_of(struct av_file *file)
{
	return av_container(file, struct umad, file);
}

static void end_request(struct request *request)
{
	av_list_remove(&request->node);
	free(request);
}

static struct request *find_request(struct umad *umad, const uint8_t *mad)
{
	av_list_each(node, &umad->requests) {
		struct request *request = av_container(node, struct request, node);

		if (request->mad[AV_MAD_CLASS] == mad[AV_MAD_CLASS] &&
		    !memcmp(request->mad + AV_MAD_TRANSACTION, mad + AV_MAD_TRANSACTION, 8))
			return request;
	}
	return NULL;
}

static void deliver(struct umad *umad, struct ib_user_mad_hdr header, const uint8_t *mad,
		    size_t length)
{
	struct av_file_message *message = av_file_message_make(umad->header_bytes + length);

	if (!message)
		return;
	header.length = (uint32_t)message->length;
	memcpy(mempcpy(message->bytes, &header, umad->header_bytes), mad, length);
	av_file_deliver(&umad->file, message);
}

/* A response that nobody awaits is dropped. */
static void accept_arrival(struct umad *umad, unsigned agent, const struct av_mad_address *source,
			   const uint8_t *mad, size_t length)
{
	struct ib_user_mad_hdr header = {.id = agent,
					 .qpn = htobe32(source->qp),
					 .lid = htobe16(source->lid),
					 .sl = source->service_level,
					 .grh_present = source->global};

	if (av_mad_is_response(mad)) {
		struct request *request = find_request(umad, mad);

		if (!request)
			return;
		end_request(request);
	}
	if (source->global) {
		header.hop_limit = UINT8_MAX;
		memcpy(header.gid, &source->gid, sizeof(header.gid));
	}
	deliver(umad, header, mad, length);
}

static void receive(const struct av_mad_arrival *arrival, const uint8_t *mad, size_t length)
{
	unsigned position = 0;

	pthread_mutex_lock(&av_files_lock);
	for (struct av_file *file; (file = av_file_next(&ops, &position));) {
		struct umad *umad = umad_of(file);

		for (unsigned i = 0; umad->port->id == arrival->port && i < MAX_AGENTS; i++)
			if (arrival->agent && umad->agents[i].id == arrival->agent)
				accept_arrival(umad, i, &arrival->source, mad, length);
	}
	pthread_mutex_unlock(&av_files_lock);
}

/* Without the lock. */
static void transmit(const struct umad *umad, const struct request *request)
{
	const struct ib_user_mad_hdr *header = &request->header;
	struct av_mad_address destination = {.qp = be32toh(header->qpn),
					     .lid = be16toh(header->lid),
					     .service_level = header->sl,
					     .global = header->grh_present};

	memcpy(&destination.gid, header->gid, sizeof(destination.gid));
	if (!destination.qp || be32toh(header->qkey) & OWN_QKEY)
		av_subnet_send(umad->port, &destination, request->mad, request->length);
}

static struct request *copy_of(const struct request *request)
{
	struct request *copy = malloc(sizeof(*copy) + request->length);

	return copy ? memcpy(copy, request, sizeof(*copy) + request->length) : NULL;
}

static void start_waiting(struct umad *umad, struct request *request, uint64_t now)
{
	request->deadline = now + request->header.timeout_ms * AV_MILLISECOND;
	av_timer_arm(&umad->timer, request->deadline);
}

/* A request that has run out of retries comes back to its sender, cut to its header. */
static void expire_requests(struct av_timer *timer)
{
	struct umad *umad = av_container(timer, struct umad, timer);
	struct av_list repeats = AV_LIST_INIT(repeats);
	uint64_t now = av_now();

	pthread_mutex_lock(&av_files_lock);
	av_list_each(node, &umad->requests) {
		struct request *request = av_container(node, struct request, node), *copy;

		if (request->deadline > now) {
			av_timer_arm(timer, request->deadline);
		} else if (request->retries_left--) {
			start_waiting(umad, request, now);
			if ((copy = copy_of(request)))
				av_list_append(&repeats, &copy->node);
		} else {
			request->header.status = ETIMEDOUT;
			deliver(umad, request->header, request->mad, AV_MAD_HEADER_BYTES);
			end_request(request);
		}
	}
	pthread_mutex_unlock(&av_files_lock);
	av_list_each(node, &repeats) {
		transmit(umad, av_container(node, struct request, node));
		free(av_container(node, struct request, node));
	}
}

static int admit(struct umad *umad, struct request *request)
{
	const struct ib_user_mad_hdr *header = &request->header;
	const struct agent *agent = header->id < MAX_AGENTS ? &umad->agents[header->id] : NULL;
	bool is_request = !av_mad_is_response(request->mad);

	if (!agent || !agent->id)
		return agent ? EIO : EINVAL;
	if (request->length > AV_MAD_BYTES &&
	    !(agent->uses_rmpp && request->mad[AV_MAD_RMPP_FLAGS] & AV_RMPP_ACTIVE))
		return EINVAL;
	if (is_request)
		av_set_field(request->mad + AV_MAD_TRANSACTION, sizeof(agent->id), agent->id);
	if (is_request && find_request(umad, request->mad))
		return EINVAL;
	if (!is_request || !header->timeout_ms)
		return 0;

	struct request *kept = copy_of(request);

	if (!kept)
		return ENOMEM;
	kept->retries_left = header->retries;
	av_list_append(&umad->requests, &kept->node);
	start_waiting(umad, kept, av_now());
	return 0;
}

static ssize_t write_mad(struct av_file *file, const void *data, size_t length)
{
	struct umad *umad = umad_of(file);
	size_t header_bytes = umad->header_bytes, mad_bytes = length - header_bytes;

	if (length < header_bytes + AV_MAD_RMPP_END || mad_bytes > AV_LONGEST_TRANSFER)
		return -EINVAL;
	if (av_device_is_removed(umad->port->device))
		return -EIO;

	struct request *request = calloc(1, sizeof(*request) + AV_MAX(mad_bytes, AV_MAD_BYTES));

	if (!request)
		return -ENOMEM;
	request->length = AV_MAX(mad_bytes, AV_MAD_BYTES);
	memcpy(&request->header, data, header_bytes);
	memcpy(request->mad, (const char *)data + header_bytes, mad_bytes);
	pthread_mutex_lock(&av_files_lock);
	int error = admit(umad, request);

	pthread_mutex_unlock(&av_files_lock);
	if (!error)
		transmit(umad, request);
	free(request);
	return error ? -error : (ssize_t)length;
}

/* A buffer that holds only a transfer's first segment gets that, and so learns the whole length. */
static ssize_t read_mad(struct av_file *file, void *buffer, size_t size)
{
	const struct av_file_message *message = av_file_oldest(file);
	size_t length = message->length;
	size_t first_segment = AV_MIN(length, umad_of(file)->header_bytes + AV_MAD_BYTES);

	if (size >= first_segment)
		memcpy(buffer, message->bytes, size >= length ? length : first_segment);
	av_file_return_token(file, size >= length);
	return size >= length ? (ssize_t)length : size >= first_segment ? -ENOSPC : -EINVAL;
}

static int check_registration(const struct umad *umad, const struct ib_user_mad_reg_req2 *wanted)
{
	unsigned class = wanted->mgmt_class;

	if (wanted->qpn > AV_MAD_QP || wanted->rmpp_version > 1 || wanted->oui >> 24)
		return EINVAL;
	if (class && ((class > LAST_ORDINARY_CLASS && class != AV_CLASS_DIRECTED) ||
		      av_class_is_subnet(class) != !wanted->qpn ||
		      (av_class_has_oui(class) && !wanted->oui)))
		return EINVAL;
	/* An Ethernet port has no QP 0. */
	return umad->port->ethernet && !wanted->qpn ? EPROTONOSUPPORT : 0;
}

static int register_agent(struct umad *umad, const struct ib_user_mad_reg_req2 *wanted,
			  uint32_t *number)
{
	struct av_agent_service service = {umad->port->id,
					   wanted->mgmt_class,
					   wanted->mgmt_class_version,
					   av_class_has_oui(wanted->mgmt_class) ? wanted->oui : 0,
					   {0}};
	uint32_t unused = 0;
	av_agent_id id;

	while (unused < MAX_AGENTS && umad->agents[unused].id)
		unused++;
	if (wanted->mgmt_class)
		memcpy(service.methods, wanted->method_mask, sizeof(service.methods));

	int error = unused == MAX_AGENTS ? ENOMEM : check_registration(umad, wanted);

	error = error ?: av_agent_register(&service, &id);
	if (error)
		return error;
	umad->agents[unused] = (struct agent){id, wanted->rmpp_version &&
							  !(wanted->flags & IB_USER_MAD_USER_RMPP)};
	umad->used = true;
	*number = unused;
	return 0;
}

static int register_by_old_call(struct umad *umad, struct ib_user_mad_reg_req *old)
{
	struct ib_user_mad_reg_req2 wanted = {.qpn = old->qpn,
					      .mgmt_class = old->mgmt_class,
					      .mgmt_class_version = old->mgmt_class_version,
					      .oui = av_field(old->oui, sizeof(old->oui)),
					      .rmpp_version = old->rmpp_version};

	memcpy(wanted.method_mask, old->method_mask, sizeof(wanted.method_mask));
	return register_agent(umad, &wanted, &old->id);
}

static int use_long_header(struct umad *umad)
{
	if (umad->used)
		return EINVAL;
	umad->header_bytes = sizeof(struct ib_user_mad_hdr);
	return 0;
}

/* A refusal of unknown flags says which are known. */
static int register_by_new_call(struct umad *umad, struct ib_user_mad_reg_req2 *wanted)
{
	if (wanted->flags & ~IB_USER_MAD_REG_FLAGS_CAP) {
		wanted->flags = IB_USER_MAD_REG_FLAGS_CAP;
		return EINVAL;
	}
	use_long_header(umad);
	return register_agent(umad, wanted, &wanted->id);
}

static int unregister_agent(struct umad *umad, uint32_t number)
{
	if (number >= MAX_AGENTS || !umad->agents[number].id)
		return EINVAL;
	av_agent_unregister(umad->agents[number].id);
	umad->agents[number].id = 0;
	av_list_each(node, &umad->requests)
		if (av_container(node, struct request, node)->header.id == number)
			end_request(av_container(node, struct request, node));
	return 0;
}

static int run_ioctl(struct umad *umad, unsigned long request, void *argument)
{
	switch (request) {
	case IB_USER_MAD_ENABLE_PKEY:
		return use_long_header(umad);
	case IB_USER_MAD_REGISTER_AGENT:
		return argument ? register_by_old_call(umad, argument) : EFAULT;
	case IB_USER_MAD_REGISTER_AGENT2:
		return argument ? register_by_new_call(umad, argument) : EFAULT;
	case IB_USER_MAD_UNREGISTER_AGENT:
		return argument ? unregister_agent(umad, *(uint32_t *)argument) : EFAULT;
	default:
		return ENOTTY;
	}
}

static int control(struct av_file *file, unsigned long request, void *argument)
{
	pthread_mutex_lock(&av_files_lock);
	int error = run_ioctl(umad_of(file), (uint32_t)request, argument);

	pthread_mutex_unlock(&av_files_lock);
	return -error;
}

static void destroy(struct av_file *file)
{
	struct umad *umad = umad_of(file);

	pthread_mutex_lock(&av_files_lock);
	for (uint32_t number = 0; number < MAX_AGENTS; number++)
		unregister_agent(umad, number);
	pthread_mutex_unlock(&av_files_lock);
	av_timer_cancel(&umad->timer);
	free(umad);
}

static const struct av_file_ops ops = {write_mad, read_mad, control, destroy};

static const struct av_port *port_named(const char *number)
{
	char text[16];

	av_each_device(device) {
		av_each_port(port, device) {
			(void)snprintf(text, sizeof(text), "%u", av_port_on_host(port));
			if (!strcmp(text, number) && !av_device_is_removed(device))
				return port;
		}
	}
	return NULL;
}

int av_umad_open(const char *number, int flags)
{
	const struct av_port *port = port_named(number);
	int error = port ? av_subnet_start(receive) : ENOENT;
	struct umad *umad = error ? NULL : calloc(1, sizeof(*umad));

	if (!umad) {
		errno = error ?: ENOMEM;
		return -1;
	}
	umad->port = port;
	umad->header_bytes = sizeof(struct ib_user_mad_hdr_old);
	umad->timer.expired = expire_requests;
	av_list_init(&umad->requests);
	return av_file_open(&umad->file, &ops, flags);
}
