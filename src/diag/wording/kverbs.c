/* The wording of the causes in causes/kverbs.def. */
#include "diag/report.h"

const struct av_wording av_kverbs_wording[] = {
	{AV_CAUSE_ERROR_POINTER, "an argument is an error pointer",
	 "the argument {subject} is not an object but ERR_PTR(-{error}): the call that should have made it failed.",
	 "test the results of constructors with IS_ERR; they are never NULL."},
	{AV_CAUSE_CLIENT_TWICE, "a client is registered twice",
	 "the client \"{subject}\" is already registered.", "call ib_unregister_client first."},
	{AV_CAUSE_CLIENT_UNKNOWN, "a client is not registered",
	 "the client \"{subject}\" is not registered.",
	 "call ib_register_client first, and pass the same structure."},
	{AV_CAUSE_KERNEL_UNSUPPORTED, "the kernel-style verbs lack that feature",
	 "{subject} is {value}, which the kernel-style verbs do not provide.",
	 "use RC, UC or UD QPs without create_flags; there is no LSO, fast registration or READ with invalidate."},
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
