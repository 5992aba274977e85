/* What the files of libibverbs share. */
#pragma once

#include "api/verbs/arguments.h"
#include "api/verbs/handles.h"
#include "api/verbs/provider.h"

/* Each adds its file's operations to a new context. */
void av_add_query_ops(struct verbs_context *verbs);
void av_add_domain_ops(struct verbs_context *verbs);
void av_add_region_ops(struct verbs_context *verbs);
void av_add_device_memory_ops(struct verbs_context *verbs);
void av_add_cq_ops(struct verbs_context *verbs);
void av_add_qp_ops(struct verbs_context *verbs);
void av_add_srq_ops(struct verbs_context *verbs);

/* Each frees what this library added to an object that is going, or to a closed context. */
void av_free_cursor(struct av_cq *cq);
void av_free_device_memory(struct av_verbs_context *context);

/* A region over the program's memory. NULL with errno. */
struct ibv_mr *av_verbs_create_mr(struct ibv_pd *pd, const struct av_mr_attr *attr);

/* A region over device memory is going. */
void av_device_memory_put(void *memory);

/* The rest of these are ours too, but only rdma-core's private or newer headers declare them. */
struct ib_uverbs_ah_attr;
struct ib_uverbs_qp_attr;
struct ib_user_path_rec;
struct ibv_sa_path_rec;

const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);
int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed);
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *dst, struct ib_uverbs_ah_attr *src);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *dst, struct ib_uverbs_qp_attr *src);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *dst, struct ib_user_path_rec *src);
void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *dst, struct ibv_sa_path_rec *src);
