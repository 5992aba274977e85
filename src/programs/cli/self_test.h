/* Doctor's self-test: two processes talk through the installed libibverbs. */
#pragma once

struct av_self_test {
	char failure[128]; /* empty if it passed */
	double small_write_us, large_write_gb_per_s;
};

/* memory is a value of --memory. The caller has only one thread, and has not joined the fabric. */
struct av_self_test av_run_self_test(const char *library, const char *memory);
