/* Commands that librdmacm would never write. Its header clashes with the kernel's. */
#include <fcntl.h>
#include <rdma/rdma_user_cm.h>
#include <unistd.h>

#include "support/harness.h"

#define DEVICE "/dev/infiniband/rdma_cm"

TEST(command__malformed)
{
	int fd = open(DEVICE, O_RDWR);
	struct {
		struct rdma_ucm_cmd_hdr header;
		struct rdma_ucm_listen listen;
	} command = {{RDMA_USER_CM_CMD_LISTEN, sizeof(command.listen), 0}, {.id = 12345}};

	assert_errno(write(fd, &command, 3) < 0, EINVAL);
	assert_errno(write(fd, &command, sizeof(command) - 1) < 0, EINVAL);
	assert_errno(write(fd, &command, sizeof(command)) < 0, ENOENT);
	command.header.cmd = 1000;
	assert_errno(write(fd, &command, sizeof(command)) < 0, EINVAL);
}

TEST(command__no_place_for_the_response)
{
	int fd = open(DEVICE, O_RDWR);
	struct {
		struct rdma_ucm_cmd_hdr header;
		struct rdma_ucm_create_id create;
	} command = {{RDMA_USER_CM_CMD_CREATE_ID, sizeof(command.create), 0}, {.ps = RDMA_PS_TCP}};

	assert_errno(write(fd, &command, sizeof(command)) < 0, ENOSPC);
	command.header.out = sizeof(struct rdma_ucm_create_id_resp);
	assert_errno(write(fd, &command, sizeof(command)) < 0, EFAULT);
}
