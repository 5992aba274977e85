#include "process/loop.h"

#include <sys/wait.h>

#define LENGTH 20000

void use_device(void)
{
	struct endpoint a, b;

	init_endpoint(&a, SETUP());
	init_endpoint(&b, SETUP());
	connect_locally(&a, &b);
	fill_pattern(a.buffer, LENGTH, 1);
	perform(&a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = LENGTH);
	expect_pattern(b.buffer, LENGTH, 1);
	fill_pattern(b.buffer, LENGTH, 2);
	perform(&a, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = LENGTH);
	expect_pattern(a.buffer, LENGTH, 2);
	fill_pattern(a.buffer, LENGTH, 3);
	post_receive(&b);
	perform(&a, IBV_WC_SUCCESS, IBV_WR_SEND, .length = LENGTH);
	expect_completion(b.recv_cq, IBV_WC_SUCCESS);
	expect_pattern(b.buffer, LENGTH, 3);
	close_endpoint(&a);
	close_endpoint(&b);
}

int await_child(pid_t child)
{
	int status = -1;

	assert_true(child > 0);
	wait_until(waitpid(child, &status, WNOHANG) == child);
	return status;
}
