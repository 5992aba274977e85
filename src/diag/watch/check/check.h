/* --check: finds misuse that gives no error. Locks are held as for the hooks in watch.h. */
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
/* Under av_device_lock. */
void av_check_exiting(void);

void av_check_modified(struct av_qp *qp);
void av_check_posting(struct av_qp *qp, const struct av_wqe *wqe);
void av_check_finished(struct av_qp *qp, const struct av_cause *cause);
void av_check_receive_posted(struct av_object *owner, const struct ibv_recv_wr *wr,
			     const void *site);
void av_check_received(const struct av_cqe *cqe);
void av_check_polled(struct av_cq *cq, const struct av_cqe *cqe);
void av_check_sleeping(struct av_channel *channel, bool asleep);
