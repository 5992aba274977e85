/* For --pcap: the packets that a request between two queues of this host would have made. */
#pragma once

#include "device/qp.h"

/* As the request completes, with the QP's lock held. It ignores one that used the network. */
void av_capture_synthetic(struct av_qp *qp, const struct av_wqe *wqe, const struct av_cause *cause);
