/* The device, its clients, and the queries. */
#include <stdio.h>
#include <stdlib.h>

#include "api/kverbs/objects.h"

struct registration {
	struct av_list node;
	struct ib_client *client;
	void *data;
};

/* Not held while a client's callback runs, since that may set its data or register another. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct av_list registrations = AV_LIST_INIT(registrations);
static struct kernel_device the_device;

static int open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && list[0] ? ibv_open_device(list[0]) : NULL;
	struct ibv_device_attr attr;
	int error = !context ? (errno ? errno : ENODEV) : ibv_query_device(context, &attr);

	if (list)
		ibv_free_device_list(list);
	if (!context)
		return error;

	struct av_context *objects = error ? NULL : av_context_open(av_device_of(context));

	if (!objects) {
		error = error ? error : errno;
		ibv_close_device(context);
		return error;
	}
	objects->verbs.context.device = context->device;
	the_device = (struct kernel_device){{.node_guid = attr.node_guid,
					     .local_dma_lkey = LOCAL_DMA_LKEY,
					     .num_comp_vectors = context->num_comp_vectors,
					     .node_type = RDMA_NODE_IB_CA,
					     .phys_port_cnt = attr.phys_port_cnt},
					    context,
					    objects};
	snprintf(the_device.ib.name, sizeof(the_device.ib.name), "%s", context->device->name);
	return 0;
}

static struct registration *registration_of(const struct ib_client *client)
{
	av_list_each(node, &registrations)
		if (av_container(node, struct registration, node)->client == client)
			return av_container(node, struct registration, node);
	return NULL;
}

static int add_registration(struct ib_client *client)
{
	if (registration_of(client))
		return av_fail_call("ib_register_client", client->name, CLIENT_TWICE, 0);

	int error = the_device.context ? 0 : open_device();
	struct registration *registration = error ? NULL : calloc(1, sizeof(*registration));

	if (!registration)
		return error ? error : ENOMEM;
	registration->client = client;
	av_list_append(&registrations, &registration->node);
	return 0;
}

int ib_register_client(struct ib_client *client)
{
	if (enter(client))
		return -EINVAL;
	pthread_mutex_lock(&lock);

	int error = add_registration(client);

	pthread_mutex_unlock(&lock);
	if (!error && client->add)
		client->add(&the_device.ib);
	return -error;
}

static struct registration *find_registration(const char *call, const struct ib_client *client)
{
	pthread_mutex_lock(&lock);

	struct registration *registration = registration_of(client);

	pthread_mutex_unlock(&lock);
	if (!registration)
		av_fail_call(call, client->name, CLIENT_UNKNOWN, 0);
	return registration;
}

void ib_unregister_client(struct ib_client *client)
{
	struct registration *registration =
		enter(client) ? NULL : find_registration(__func__, client);

	if (!registration)
		return;
	if (client->remove)
		client->remove(&the_device.ib);
	pthread_mutex_lock(&lock);
	av_list_remove(&registration->node);
	pthread_mutex_unlock(&lock);
	free(registration);
}

void ib_set_client_data(struct ib_device *device, struct ib_client *client, void *data)
{
	struct registration *registration =
		enter(device, client) ? NULL : find_registration(__func__, client);

	if (registration)
		__atomic_store_n(&registration->data, data, __ATOMIC_RELEASE);
}

void *ib_get_client_data(struct ib_device *device, struct ib_client *client)
{
	if (enter(device, client))
		return NULL;
	pthread_mutex_lock(&lock);

	struct registration *registration = registration_of(client);
	void *data = registration ? __atomic_load_n(&registration->data, __ATOMIC_ACQUIRE) : NULL;

	pthread_mutex_unlock(&lock);
	return data;
}

/* As mlx4 packs it: 32, 16 and 16 bits. */
static u64 firmware_number(char *text)
{
	u64 number = 0;

	for (int part = 0; part < 3; part++)
		number = number << 16 | strtoul(text + (*text == '.'), &text, 10);
	return number;
}

#define SAME(member) .member = from.member

int ib_query_device(struct ib_device *device, struct ib_device_attr *attr)
{
	struct ibv_device_attr from;
	int error = enter(device, attr);

	if (error || (error = -ibv_query_device(behind(device, device)->context, &from)))
		return error;
	*attr = (struct ib_device_attr){
		.fw_ver = firmware_number(from.fw_ver),
		.device_cap_flags = (int)from.device_cap_flags,
		.atomic_cap = (enum ib_atomic_cap)from.atomic_cap,
		.masked_atomic_cap = (enum ib_atomic_cap)from.atomic_cap,
		SAME(sys_image_guid),
		SAME(max_mr_size),
		SAME(page_size_cap),
		SAME(vendor_id),
		SAME(vendor_part_id),
		SAME(hw_ver),
		SAME(max_qp),
		SAME(max_qp_wr),
		SAME(max_sge),
		SAME(max_sge_rd),
		SAME(max_cq),
		SAME(max_cqe),
		SAME(max_mr),
		SAME(max_pd),
		SAME(max_qp_rd_atom),
		SAME(max_res_rd_atom),
		SAME(max_qp_init_rd_atom),
		SAME(max_ah),
		SAME(max_srq),
		SAME(max_srq_wr),
		SAME(max_srq_sge),
		SAME(max_pkeys),
		SAME(local_ca_ack_delay),
	};
	return 0;
}

int ib_query_port(struct ib_device *device, u8 port_num, struct ib_port_attr *attr)
{
	struct ibv_port_attr from;
	int error = enter(device, attr);

	if (error || (error = -ibv_query_port(behind(device, device)->context, port_num, &from)))
		return error;
	*attr = (struct ib_port_attr){
		.state = (enum ib_port_state)from.state,
		.max_mtu = (enum ib_mtu)from.max_mtu,
		.active_mtu = (enum ib_mtu)from.active_mtu,
		.link_layer = (enum rdma_link_layer)from.link_layer,
		SAME(gid_tbl_len),
		SAME(port_cap_flags),
		SAME(max_msg_sz),
		SAME(bad_pkey_cntr),
		SAME(qkey_viol_cntr),
		SAME(pkey_tbl_len),
		SAME(lid),
		SAME(sm_lid),
		SAME(lmc),
		SAME(max_vl_num),
		SAME(sm_sl),
		SAME(subnet_timeout),
		SAME(init_type_reply),
		SAME(active_width),
		SAME(active_speed),
		SAME(phys_state),
	};
	return 0;
}

int ib_query_gid(struct ib_device *device, u8 port_num, int index, union ib_gid *gid)
{
	union ibv_gid found;

	if (enter(device, gid) ||
	    ibv_query_gid(behind(device, device)->context, port_num, index, &found))
		return -EINVAL;
	memcpy(gid, &found, sizeof(*gid));
	return 0;
}

int ib_query_pkey(struct ib_device *device, u8 port_num, u16 index, u16 *pkey)
{
	__be16 found;

	if (enter(device, pkey) ||
	    ibv_query_pkey(behind(device, device)->context, port_num, index, &found))
		return -EINVAL;
	*pkey = be16toh(found);
	return 0;
}
