/* --check: finds misuse that gives no error. Locks are held as for the hooks in device/hooks.h. */
#pragma once

#include "device/hooks.h"

void av_check_start(void);
void av_check_forget(void);
/* Guards all of the checker's state. It comes last: no other lock is taken, and nothing is
 * reported, under it. */
void av_check_lock(void);
void av_check_unlock(void);

void av_check_created(struct av_object *object);
void av_check_destroying(struct av_object *object, bool leaked);
/* Takes over the block of a destroyed object, in place of free. */
void av_check_keep_destroyed(struct av_object *object, void *block);
/* Reports and returns EINVAL if the pointer leads into such a block; else 0. */
int av_check_alive(const char *call, const void *pointer);
void av_check_queried(const void *site);
void av_check_sizes(const struct av_object *object, const struct ibv_qp_cap *asked,
		    uint32_t header_bytes);
/* Under av_device_lock. */
void av_check_exiting(void);

void av_check_modified(struct av_qp *qp);
void av_check_resetting(struct av_qp *qp);
void av_check_inlined(struct av_qp *qp, const struct ibv_send_wr *wr, const void *site);
void av_check_posting(struct av_qp *qp, const struct av_wqe *wqe);
void av_check_starting(struct av_qp *qp, const struct av_wqe *wqe);
void av_check_took_effect(const struct av_request_event *event);
/* A one-sided request is about to use the memory of the process with this arena. */
void av_check_remote_use(char *arena, const struct av_key_use *use, av_member_id requester);
void av_check_finished(struct av_qp *qp, const struct av_cause *cause);
void av_check_receive_posted(struct av_object *owner, const struct ibv_recv_wr *wr,
			     const void *site);
void av_check_received(const struct av_cqe *cqe);
void av_check_polled(struct av_cq *cq, const struct av_cqe *cqe);
void av_check_fired_at_arming(struct av_cq *cq);
void av_check_event_taken(struct av_cq *cq);
void av_check_sleeping(struct av_channel *channel, bool asleep);
