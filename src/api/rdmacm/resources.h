/* The ids of this process, for `rdma resource show cm_id`. */
#pragma once

#include <stdio.h>

/* Writes a struct av_resource for each. */
void av_ucm_describe_ids(FILE *out);
