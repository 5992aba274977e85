/* Between the connection manager's structures and those of the kernel's ABI. */
#pragma once

#include "cm/cm.h"

/* The result points into parameters. */
struct av_cm_terms av_ucm_import_terms(const struct rdma_ucm_conn_param *parameters,
				       const struct rdma_ucm_ece *ece);
/* False unless one of the records is a primary path for both directions. */
bool av_ucm_import_path(const void *records, size_t size, struct av_cm_path *path);

/* Each fills in a zeroed response. */
void av_ucm_export_event(const struct av_cm_event *event, bool datagram,
			 struct rdma_ucm_event_resp *response);
void av_ucm_export_qp_attr(const struct ibv_qp_attr *attr, int mask,
			   struct ib_uverbs_qp_attr *response);
void av_ucm_export_route(const struct av_cm_id *id, struct rdma_ucm_query_route_resp *response);
/* With gids, both addresses are given as InfiniBand addresses. */
void av_ucm_export_addresses(const struct av_cm_id *id, bool gids,
			     struct rdma_ucm_query_addr_resp *response);
void av_ucm_export_path(const struct av_cm_id *id, struct ib_path_rec_data *response);
