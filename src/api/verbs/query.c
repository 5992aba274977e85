/* What the device says about itself, its ports and their tables. */
#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "api/verbs/internal.h"
#include "os/clock.h"
#include "wire/gid.h"

#undef ibv_query_port

enum {
	WIDTH_4X = 2,
	SPEED_EDR = 32,
	SPEED_IN_100_MBPS = 1000,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
	CONNECTX_SGE = 30, /* what it reports; it grants more */
	CONNECTX_SRQ_SGE = 31,
	CLOCK_KHZ = 1000000, /* timestamps are nanoseconds */
	ODP_DATAGRAM = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
	ODP_UNRELIABLE = ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE,
	ODP_RELIABLE = ODP_UNRELIABLE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC,
};

/* Callers were built against headers in which the structure is shorter, or longer. */
static void copy_sized(void *to, size_t their_size, const void *from, size_t our_size)
{
	memset(to, 0, their_size);
	memcpy(to, from, AV_MIN(their_size, our_size));
}

static void describe_device(const struct av_device *device, struct ibv_device_attr *attr)
{
	const struct av_identity *identity = device->identity;
	bool connectx = av_settings()->as_mlx5;

	if (av_load(&av_watching))
		av_watch_queried(av_call_site);
	*attr = (struct ibv_device_attr){
		.node_guid = device->guid,
		.sys_image_guid = device->guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~((uint64_t)sysconf(_SC_PAGESIZE) - 1),
		.vendor_id = identity->vendor_id,
		.vendor_part_id = identity->part_id,
		.max_qp = AV_MAX_QPS,
		.max_qp_wr = AV_MAX_WR,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC,
		.max_sge = connectx ? CONNECTX_SGE : AV_MAX_SGE,
		.max_sge_rd = connectx ? CONNECTX_SGE : AV_MAX_SGE,
		.max_cq = AV_MAX_CQS,
		.max_cqe = AV_MAX_CQE,
		.max_mr = AV_MAX_REGIONS,
		.max_pd = AV_MAX_PDS,
		.max_qp_rd_atom = AV_MAX_RD_ATOMIC,
		.max_res_rd_atom = AV_MAX_RD_ATOMIC * AV_MAX_QPS,
		.max_qp_init_rd_atom = AV_MAX_RD_ATOMIC,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mw = AV_MAX_REGIONS,
		.max_mcast_grp = AV_MAX_MULTICAST_GROUPS,
		.max_mcast_qp_attach = AV_MAX_MULTICAST_QPS,
		.max_total_mcast_qp_attach = AV_MAX_MULTICAST_GROUPS * AV_MAX_MULTICAST_QPS,
		.max_ah = AV_MAX_AHS,
		.max_srq = AV_MAX_SRQS,
		.max_srq_wr = AV_MAX_SRQ_WR,
		.max_srq_sge = connectx ? CONNECTX_SRQ_SGE : AV_MAX_SGE,
		.max_pkeys = 1,
		.local_ca_ack_delay = AV_ACK_DELAY,
		.phys_port_cnt = (uint8_t)device->port_count,
	};
	(void)snprintf(attr->fw_ver, sizeof(attr->fw_ver), "%s", identity->firmware);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	if (!av_enter(context, device_attr))
		return EINVAL;
	describe_device(av_device_of(context), device_attr);
	return 0;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t attr_size)
{
	const char *call = "ibv_query_device_ex";
	struct ibv_device_attr_ex full = {
		.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			     {ODP_RELIABLE, ODP_UNRELIABLE, ODP_DATAGRAM}},
		.xrc_odp_caps = ODP_RELIABLE,
		.completion_timestamp_mask = INT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
		.cq_mod_caps = {AV_MAX_MODERATION_COUNT, AV_MAX_MODERATION_PERIOD},
		.max_dm_size = AV_MAX_DEVICE_MEMORY,
		.phys_port_cnt_ex = av_device_of(context)->port_count,
	};

	if (!av_enter_as(call, attr))
		return EINVAL;
	if (input && input->comp_mask)
		return av_fail_call(call, "comp_mask", BAD_ARGUMENT, input->comp_mask);
	if (attr_size < sizeof(attr->orig_attr))
		return av_fail_call(call, "attr_size", BAD_ARGUMENT, attr_size);
	describe_device(av_device_of(context), &full.orig_attr);
	full.device_cap_flags_ex = full.orig_attr.device_cap_flags;
	copy_sized(attr, attr_size, &full, sizeof(full));
	return 0;
}

/* NULL, with EINVAL reported, if there is none. */
static const struct av_port *find_port(const char *call, struct ibv_context *context,
				       uint32_t number)
{
	const struct av_port *port = av_port(av_device_of(context), number);

	if (!port)
		av_fail_call(call, NULL, NO_SUCH_PORT, number, av_device_of(context)->port_count);
	return port;
}

static int describe_port(struct ibv_context *context, uint8_t number, void *attr, size_t size)
{
	const struct av_port *port = find_port("ibv_query_port", context, number);
	struct ibv_port_attr full;
	bool up;

	if (!port)
		return EINVAL;
	if (av_context(context)->removed)
		return av_fail_call("ibv_query_port", NULL, DEVICE_REMOVED, port->device->index);
	up = av_port_is_up(port);
	full = (struct ibv_port_attr){
		.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port->mtu,
		.gid_tbl_len = (int)port->device->identity->gid_table_length,
		.port_cap_flags = av_port_capabilities(port),
		.max_msg_sz = AV_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.lid = port->lid,
		.sm_lid = port->ethernet ? 0 : AV_SM_LID,
		.max_vl_num = 1,
		.subnet_timeout = port->ethernet ? 0 : 18,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.link_layer = port->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
		.flags = port->ethernet ? IBV_QPF_GRH_REQUIRED : 0,
	};
	copy_sized(attr, size, &full, sizeof(full));
	return 0;
}

static int query_port(struct ibv_context *context, uint8_t port_num,
		      struct ibv_port_attr *port_attr, size_t size)
{
	if (!av_enter_as("ibv_query_port", port_attr))
		return EINVAL;
	return describe_port(context, port_num, port_attr, size);
}

/* For callers from before the structure had a size: theirs ends with flags. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	if (!av_enter(context, port_attr))
		return EINVAL;
	return describe_port(context, port_num, port_attr,
			     offsetof(struct ibv_port_attr, port_cap_flags2));
}

int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed)
{
	if (!av_enter(context, port_speed) || !find_port(__func__, context, port_num))
		return EINVAL;
	*port_speed =
		av_port_is_up(av_port(av_device_of(context), port_num)) ? SPEED_IN_100_MBPS : 0;
	return 0;
}

/* Returns 0, EINVAL after reporting it, or ENODATA with a zero entry for an empty slot. */
static int read_gid(const char *call, struct ibv_context *context, uint32_t port_num,
		    uint32_t index, struct ibv_gid_entry *entry)
{
	const struct av_port *port = find_port(call, context, port_num);

	*entry = (struct ibv_gid_entry){.gid_index = index, .port_num = port_num};
	if (!port)
		return EINVAL;
	if (index >= port->device->identity->gid_table_length)
		return av_fail_call(call, NULL, NO_SUCH_GID, port_num, index, port->gid_count);
	const struct av_gid *slot = &av_port_gids(port)[index];

	if (av_gid_is_zero(&slot->gid))
		return ENODATA;
	entry->gid = slot->gid;
	entry->gid_type = slot->type;
	entry->ndev_ifindex = slot->ifindex;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	if (!av_enter(context, gid) ||
	    read_gid(__func__, context, port_num, (uint32_t)index, &entry) == EINVAL)
		return -1;
	*gid = entry.gid;
	return 0;
}

/* Exported as ibv_query_gid_type. Its answer is 1 for RoCEv2, and 0 for all else. */
int av_verbs_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type)
{
	const char *call = "ibv_query_gid_type";
	struct ibv_gid_entry entry;

	if (!av_enter_as(call, context, type) ||
	    read_gid(call, context, port_num, index, &entry) == EINVAL)
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

static int check_gid_request(const char *call, uint32_t flags, size_t entry_size)
{
	if (flags)
		return av_fail_call(call, "flags", BAD_ARGUMENT, flags);
	if (entry_size < sizeof(struct ibv_gid_entry))
		return av_fail_call(call, "entry_size", BAD_ARGUMENT, entry_size);
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	const char *call = "ibv_query_gid_ex";

	if (!av_enter_as(call, context, entry) || check_gid_request(call, flags, entry_size))
		return EINVAL;
	memset(entry, 0, entry_size);
	return read_gid(call, context, port_num, gid_index, entry);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t entry_size)
{
	const char *call = "ibv_query_gid_table";
	struct ibv_gid_entry entry;
	size_t count = 0;

	if (!av_enter_as(call, context, entries) || check_gid_request(call, flags, entry_size))
		return -EINVAL;
	for (unsigned port = 1; port <= av_device_of(context)->port_count; port++) {
		for (unsigned index = 0; index < av_port(av_device_of(context), port)->gid_count;
		     index++) {
			if (read_gid(call, context, port, index, &entry))
				continue;
			if (count == max_entries)
				return -av_fail_call(call, "max_entries", BAD_ARGUMENT,
						     max_entries);
			copy_sized((char *)entries + count++ * entry_size, entry_size, &entry,
				   sizeof(entry));
		}
	}
	return (ssize_t)count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (!av_enter(context, pkey) || !find_port(__func__, context, port_num))
		return -1;
	/* Programs walk the table until this fails, so the end is no mistake to report. */
	if (index != 0) {
		errno = EINVAL;
		return -1;
	}
	*pkey = htobe16(AV_DEFAULT_PKEY);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	if (!av_enter(context) || !find_port(__func__, context, port_num))
		return -1;
	if (be16toh(pkey) == AV_DEFAULT_PKEY)
		return 0;
	errno = ENOENT;
	return -1;
}

uint64_t av_verbs_wallclock_offset(void)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return (uint64_t)wall.tv_sec * AV_SECOND + (uint64_t)wall.tv_nsec - av_now();
}

static int query_rt_values(AV_UNUSED struct ibv_context *context, struct ibv_values_ex *values)
{
	const char *call = "ibv_query_rt_values_ex";

	if (!av_enter_as(call, values))
		return EINVAL;
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return av_fail_call(call, "comp_mask", BAD_ARGUMENT, values->comp_mask);
	/* As on a ConnectX, tv_nsec holds the whole count of cycles. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){0, (long)av_now()};
	return 0;
}

void av_add_query_ops(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_rt_values;
}
