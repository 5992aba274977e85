/* Any text as a log, and any bytes as a WQE. */
#include <stdlib.h>
#include <string.h>

#include "diag/mlx5/describe.h"
#include "diag/mlx5/dump.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static FILE *out;
	char *text = strndup((const char *)data, size);
	enum ibv_wc_status status;

	if (!out)
		out = fopen("/dev/null", "w");
	av_mlx5_explain_dump(text, out, &status);
	av_describe_wqe(out, data, size, size % 2 ? IBV_QPT_UD : IBV_QPT_XRC_SEND);
	free(text);
	return 0;
}
