/*
 * The verbs of the Linux 3.x kernel, for a program in user space. docs/kverbs.md is the manual.
 *
 * A constructor returns its object or an error pointer, never NULL. Other calls return 0 or a
 * negative errno. The addresses in work requests are DMA addresses, not pointers.
 */
#ifndef ANYVERBS_RDMA_IB_VERBS_H
#define ANYVERBS_RDMA_IB_VERBS_H

#include <stddef.h>

#include <linux/err.h>
#include <linux/gfp.h>
#include <linux/types.h>
#include <rdma/ib_constants.h>

#ifdef __cplusplus
extern "C" {
#endif

#define IB_DEVICE_NAME_MAX 64

struct ib_device {
	char name[IB_DEVICE_NAME_MAX];
	__be64 node_guid;
	u32 local_dma_lkey; /* works in every PD */
	int num_comp_vectors;
	u8 node_type;
	u8 phys_port_cnt;
};

struct ib_client {
	const char *name;
	void (*add)(struct ib_device *device);
	void (*remove)(struct ib_device *device);
	struct {
		void *next, *prev;
	} list; /* unused */
};

struct ib_device_attr {
	u64 fw_ver;
	__be64 sys_image_guid;
	u64 max_mr_size, page_size_cap;
	u32 vendor_id, vendor_part_id, hw_ver;
	int max_qp, max_qp_wr, device_cap_flags, max_sge, max_sge_rd;
	int max_cq, max_cqe, max_mr, max_pd;
	int max_qp_rd_atom, max_res_rd_atom, max_qp_init_rd_atom;
	enum ib_atomic_cap atomic_cap, masked_atomic_cap;
	int max_ah, max_srq, max_srq_wr, max_srq_sge;
	u16 max_pkeys;
	u8 local_ca_ack_delay;
};

struct ib_port_attr {
	enum ib_port_state state;
	enum ib_mtu max_mtu, active_mtu;
	int gid_tbl_len;
	u32 port_cap_flags, max_msg_sz, bad_pkey_cntr, qkey_viol_cntr;
	u16 pkey_tbl_len, lid, sm_lid;
	u8 lmc, max_vl_num, sm_sl, subnet_timeout, init_type_reply;
	u8 active_width, active_speed, phys_state;
	enum rdma_link_layer link_layer;
};

union ib_gid {
	u8 raw[16];
	struct {
		__be64 subnet_prefix, interface_id;
	} global;
};

struct ib_grh {
	__be32 version_tclass_flow;
	__be16 paylen;
	u8 next_hdr, hop_limit;
	union ib_gid sgid, dgid;
};

struct ib_global_route {
	union ib_gid dgid;
	u32 flow_label;
	u8 sgid_index, hop_limit, traffic_class;
};

struct ib_ah_attr {
	struct ib_global_route grh;
	u16 dlid;
	u8 sl, src_path_bits, static_rate, ah_flags, port_num;
};

struct ib_cq;
struct ib_qp;
struct ib_srq;
struct ib_xrcd;

struct ib_event {
	struct ib_device *device;
	union {
		struct ib_cq *cq;
		struct ib_qp *qp;
		struct ib_srq *srq;
		u8 port_num;
	} element;
	enum ib_event_type event;
};

/* For the events of ports and of the device. */
struct ib_event_handler {
	struct ib_device *device;
	void (*handler)(struct ib_event_handler *handler, struct ib_event *event);
};

#define INIT_IB_EVENT_HANDLER(pointer, its_device, function) \
	((void)((pointer)->device = (its_device), (pointer)->handler = (function)))

typedef void (*ib_comp_handler)(struct ib_cq *cq, void *cq_context);

struct ib_pd {
	struct ib_device *device;
};

struct ib_ah {
	struct ib_device *device;
	struct ib_pd *pd;
};

struct ib_mr {
	struct ib_device *device;
	struct ib_pd *pd;
	u32 lkey, rkey;
};

struct ib_cq {
	struct ib_device *device;
	ib_comp_handler comp_handler;
	void (*event_handler)(struct ib_event *event, void *cq_context);
	void *cq_context;
	int cqe;
};

struct ib_srq {
	struct ib_device *device;
	struct ib_pd *pd;
	void (*event_handler)(struct ib_event *event, void *srq_context);
	void *srq_context;
};

struct ib_qp {
	struct ib_device *device;
	struct ib_pd *pd;
	struct ib_cq *send_cq, *recv_cq;
	struct ib_srq *srq;
	struct ib_xrcd *xrcd;
	void (*event_handler)(struct ib_event *event, void *qp_context);
	void *qp_context;
	u32 qp_num;
	enum ib_qp_type qp_type;
};

struct ib_srq_attr {
	u32 max_wr, max_sge, srq_limit;
};

struct ib_srq_init_attr {
	void (*event_handler)(struct ib_event *event, void *srq_context);
	void *srq_context;
	struct ib_srq_attr attr;
};

struct ib_qp_cap {
	u32 max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;
};

struct ib_qp_init_attr {
	void (*event_handler)(struct ib_event *event, void *qp_context);
	void *qp_context;
	struct ib_cq *send_cq, *recv_cq;
	struct ib_srq *srq;
	struct ib_xrcd *xrcd;
	struct ib_qp_cap cap;
	enum ib_sig_type sq_sig_type;
	enum ib_qp_type qp_type;
	int create_flags;
	u8 port_num;
};

struct ib_qp_attr {
	enum ib_qp_state qp_state, cur_qp_state;
	enum ib_mtu path_mtu;
	enum ib_mig_state path_mig_state;
	u32 qkey, rq_psn, sq_psn, dest_qp_num;
	int qp_access_flags;
	struct ib_qp_cap cap;
	struct ib_ah_attr ah_attr, alt_ah_attr;
	u16 pkey_index, alt_pkey_index;
	u8 en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer;
	u8 port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout;
};

struct ib_sge {
	u64 addr;
	u32 length, lkey;
};

struct ib_recv_wr {
	struct ib_recv_wr *next;
	u64 wr_id;
	struct ib_sge *sg_list;
	int num_sge;
};

struct ib_send_wr {
	struct ib_send_wr *next;
	u64 wr_id;
	struct ib_sge *sg_list;
	int num_sge;
	enum ib_wr_opcode opcode;
	int send_flags;
	union {
		__be32 imm_data;
		u32 invalidate_rkey;
	} ex;
	union {
		struct {
			u64 remote_addr;
			u32 rkey;
		} rdma;
		struct {
			u64 remote_addr, compare_add, swap, compare_add_mask, swap_mask;
			u32 rkey;
		} atomic;
		struct {
			struct ib_ah *ah;
			u32 remote_qpn, remote_qkey;
			u16 pkey_index;
			u8 port_num;
		} ud;
	} wr;
};

struct ib_wc {
	u64 wr_id;
	enum ib_wc_status status;
	enum ib_wc_opcode opcode;
	u32 vendor_err, byte_len;
	struct ib_qp *qp;
	union {
		__be32 imm_data;
		u32 invalidate_rkey;
	} ex;
	u32 src_qp;
	int wc_flags;
	u16 pkey_index, slid;
	u8 sl, dlid_path_bits, port_num;
};

/* add has been called for the device when the first returns, and remove when the second does. */
int ib_register_client(struct ib_client *client);
void ib_unregister_client(struct ib_client *client);
void ib_set_client_data(struct ib_device *device, struct ib_client *client, void *data);
void *ib_get_client_data(struct ib_device *device, struct ib_client *client);

int ib_register_event_handler(struct ib_event_handler *handler);
int ib_unregister_event_handler(struct ib_event_handler *handler);

int ib_query_device(struct ib_device *device, struct ib_device_attr *attr);
int ib_query_port(struct ib_device *device, u8 port_num, struct ib_port_attr *attr);
int ib_query_gid(struct ib_device *device, u8 port_num, int index, union ib_gid *gid);
int ib_query_pkey(struct ib_device *device, u8 port_num, u16 index, u16 *pkey);

struct ib_pd *ib_alloc_pd(struct ib_device *device);
int ib_dealloc_pd(struct ib_pd *pd);

/* Reaches whatever is mapped for DMA at the moment of each access. */
struct ib_mr *ib_get_dma_mr(struct ib_pd *pd, int mr_access_flags);
int ib_dereg_mr(struct ib_mr *mr);

struct ib_ah *ib_create_ah(struct ib_pd *pd, struct ib_ah_attr *attr);
struct ib_ah *ib_create_ah_from_wc(struct ib_pd *pd, struct ib_wc *wc, struct ib_grh *grh,
				   u8 port_num);
int ib_destroy_ah(struct ib_ah *ah);

/* Handlers may be NULL. They run one at a time, on a thread of the library. */
struct ib_cq *ib_create_cq(struct ib_device *device, ib_comp_handler comp_handler,
			   void (*event_handler)(struct ib_event *event, void *cq_context),
			   void *cq_context, int cqe, int comp_vector);
int ib_destroy_cq(struct ib_cq *cq);
/* Returns how many entries it took. */
int ib_poll_cq(struct ib_cq *cq, int num_entries, struct ib_wc *wc);
/* With IB_CQ_REPORT_MISSED_EVENTS, 1 means that entries are already waiting. */
int ib_req_notify_cq(struct ib_cq *cq, int flags);

struct ib_srq *ib_create_srq(struct ib_pd *pd, struct ib_srq_init_attr *init_attr);
int ib_modify_srq(struct ib_srq *srq, struct ib_srq_attr *attr, int attr_mask);
int ib_destroy_srq(struct ib_srq *srq);

struct ib_qp *ib_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *init_attr);
int ib_modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int attr_mask);
int ib_query_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int attr_mask,
		struct ib_qp_init_attr *init_attr);
int ib_destroy_qp(struct ib_qp *qp);

/* Each stops at the first bad request and points *bad_wr at it. Those before it stay posted. */
int ib_post_send(struct ib_qp *qp, struct ib_send_wr *wr, struct ib_send_wr **bad_wr);
int ib_post_recv(struct ib_qp *qp, struct ib_recv_wr *wr, struct ib_recv_wr **bad_wr);
int ib_post_srq_recv(struct ib_srq *srq, struct ib_recv_wr *wr, struct ib_recv_wr **bad_wr);

/* Check the address with ib_dma_mapping_error. */
u64 ib_dma_map_single(struct ib_device *device, void *cpu_addr, size_t size,
		      enum dma_data_direction direction);
int ib_dma_mapping_error(struct ib_device *device, u64 dma_addr);
void ib_dma_unmap_single(struct ib_device *device, u64 dma_addr, size_t size,
			 enum dma_data_direction direction);
void ib_dma_sync_single_for_cpu(struct ib_device *device, u64 dma_addr, size_t size,
				enum dma_data_direction direction);
void ib_dma_sync_single_for_device(struct ib_device *device, u64 dma_addr, size_t size,
				   enum dma_data_direction direction);
/* Zeroed pages; NULL on failure. */
void *ib_dma_alloc_coherent(struct ib_device *device, size_t size, u64 *dma_handle, gfp_t flags);
void ib_dma_free_coherent(struct ib_device *device, size_t size, void *cpu_addr, u64 dma_handle);

#ifdef __cplusplus
}
#endif

#endif
