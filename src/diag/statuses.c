/* What each completion status means on any adapter. */
#include "diag/statuses.h"

#include "os/util.h"

#define ONLY_RD "This belongs to the reliable datagram transport, which adapters do not offer."

static const struct av_status_meaning meanings[] = {
	[IBV_WC_SUCCESS] = {"success",
			    "The request was carried out. On UC and UD this says only that "
			    "the message was sent."},
	[IBV_WC_LOC_LEN_ERR] = {"local length error",
				"A length is wrong at this end. On a receive: the message did not"
				" fit. On a request: it is longer than the port or the transport "
				"allows."},
	[IBV_WC_LOC_QP_OP_ERR] = {"local QP operation error",
				  "The request does not suit its QP, or is malformed."},
	[IBV_WC_LOC_EEC_OP_ERR] = {"local EE context operation error", ONLY_RD},
	[IBV_WC_LOC_PROT_ERR] = {"local protection error",
				 "One of this request's or receive's own buffers does not match "
				 "its lkey: the key, the PD, the range or the access is wrong."},
	[IBV_WC_WR_FLUSH_ERR] = {"Work Request Flushed Error",
				 "The QP was already in ERR, so the work was not carried out. Look"
				 " for the first completion with another status, on either CQ and "
				 "at either end, or for a disconnect."},
	[IBV_WC_MW_BIND_ERR] = {"memory management operation error",
				"A memory window could not be bound or invalidated."},
	[IBV_WC_BAD_RESP_ERR] = {"bad response error",
				 "The peer answered with a packet that does not fit the request."},
	[IBV_WC_LOC_ACCESS_ERR] = {"local access error",
				   "On a receive: the RDMA WRITE with immediate that took it had a "
				   "wrong rkey, range or access."},
	[IBV_WC_REM_INV_REQ_ERR] =
		{"remote invalid request error",
		 "The target QP does not take this request as it stands. The rkey "
		 "is not the problem."},
	[IBV_WC_REM_ACCESS_ERR] = {"remote access error",
				   "The target refused the rkey, the remote range or the kind of "
				   "access. An adapter does not say which."},
	[IBV_WC_REM_OP_ERR] = {"remote operation error",
			       "The request was valid, but the target could not carry it out. "
			       "Usually the receive that it had posted is wrong."},
	[IBV_WC_RETRY_EXC_ERR] = {"transport retry counter exceeded",
				  "Nothing answered within retry_cnt timeouts. On a connection's "
				  "first request the two ends are set up wrongly or cannot reach "
				  "each other; later, the peer or the path has gone."},
	[IBV_WC_RNR_RETRY_EXC_ERR] =
		{"RNR retry counter exceeded",
		 "The target had no receive posted, and rnr_retry tries did not "
		 "find one."},
	[IBV_WC_LOC_RDD_VIOL_ERR] = {"local RDD violation error", ONLY_RD},
	[IBV_WC_REM_INV_RD_REQ_ERR] = {"remote invalid RD request", ONLY_RD},
	[IBV_WC_REM_ABORT_ERR] = {"aborted error", "The target gave up on the operation."},
	[IBV_WC_INV_EECN_ERR] = {"invalid EE context number", ONLY_RD},
	[IBV_WC_INV_EEC_STATE_ERR] = {"invalid EE context state", ONLY_RD},
	[IBV_WC_FATAL_ERR] = {"fatal error", "The adapter has failed. Look in the kernel's log."},
	[IBV_WC_RESP_TIMEOUT_ERR] = {"response timeout error",
				     "A management datagram got no answer."},
	[IBV_WC_GENERAL_ERR] = {"general error",
				"The driver had no better status. Look at vendor_err and in the "
				"kernel's log."},
};

const struct av_status_meaning *av_status_meaning(unsigned status)
{
	return status < AV_COUNT(meanings) ? &meanings[status] : NULL;
}
