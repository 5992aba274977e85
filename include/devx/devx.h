/*
 * The interface of the standalone DEVX library. Run programs with `anyverbs run --as mlx5`.
 * A function that returns a pointer gives NULL with errno on failure. One that returns an int gives
 * 0 or an errno, unless it says otherwise. devx_prm.h has the mailboxes.
 */
#ifndef ANYVERBS_DEVX_H
#define ANYVERBS_DEVX_H

#include <linux/limits.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct devx_device {
	char name[NAME_MAX];
	char dev_name[NAME_MAX];
	char dev_path[PATH_MAX];
	char ibdev_path[PATH_MAX];
};

struct devx_obj_handle;

/* The list ends with NULL. A context outlives it. */
struct devx_device **devx_get_device_list(int *num);
void devx_free_device_list(struct devx_device **list);
void *devx_open_device(struct devx_device *device);
/* Destroys all that is left in the context. */
int devx_close_device(void *ctx);

int devx_cmd(void *ctx, void *in, size_t inlen, void *out, size_t outlen);
struct devx_obj_handle *devx_obj_create(void *ctx, void *in, size_t inlen, void *out,
					size_t outlen);
int devx_obj_query(struct devx_obj_handle *obj, void *in, size_t inlen, void *out, size_t outlen);
int devx_obj_modify(struct devx_obj_handle *obj, void *in, size_t inlen, void *out, size_t outlen);
int devx_obj_destroy(struct devx_obj_handle *obj);

/* access holds IBV_ACCESS_* flags. */
struct devx_obj_handle *devx_umem_reg(void *ctx, void *addr, size_t size, int access, uint32_t *id);
int devx_umem_dereg(struct devx_obj_handle *obj);

/* *addr is the start of the page. off may be NULL. Returns 0 or a negative errno. */
int devx_alloc_uar(void *ctx, uint32_t *idx, void **addr, off_t *off);
void devx_free_uar(void *ctx, void *addr);

/* A zeroed doorbell record, with the umem and the offset that a command needs. */
void *devx_alloc_dbrec(void *ctx, uint32_t *mem_id, size_t *off);
void devx_free_dbrec(void *ctx, void *db);

int devx_query_eqn(void *ctx, uint32_t vector, uint32_t *eqn);
/* Writes 16 bytes. Returns 0 or -1. */
int devx_query_gid(void *ctx, uint8_t port, int index, uint8_t *gid);

/* Flow steering is not emulated: these fail with EOPNOTSUPP. */
struct devx_obj_handle *devx_fs_rule_add(void *ctx, void *in, struct devx_obj_handle *dest,
					 uint32_t vport);
int devx_fs_rule_del(struct devx_obj_handle *obj);

#ifdef __cplusplus
}
#endif

#endif
