/* Commands that this librdmacm would never write. Its header clashes with the kernel's. */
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

/* What rdma_write_cm_event of a newer librdmacm writes. */
TEST(command__write_cm_event)
{
	enum {
		WRITE_CM_EVENT = 24,
		ESTABLISHED = 9,
		USER = 18,
		INTERNAL = 19
	};
	int fd = open(DEVICE, O_RDWR | O_NONBLOCK);
	struct rdma_ucm_create_id_resp created;
	struct rdma_ucm_event_resp event;
	struct {
		struct rdma_ucm_cmd_hdr header;
		struct rdma_ucm_create_id in;
	} create = {{RDMA_USER_CM_CMD_CREATE_ID, sizeof(create.in), sizeof(created)},
		    {.uid = 77, .response = (uintptr_t)&created, .ps = RDMA_PS_TCP}};
	struct {
		struct rdma_ucm_cmd_hdr header;
		struct rdma_ucm_get_event in;
	} get = {{RDMA_USER_CM_CMD_GET_EVENT, sizeof(get.in), sizeof(event)}, {(uintptr_t)&event}};
	struct {
		struct rdma_ucm_cmd_hdr header;
		uint32_t id, reserved, event, status;
		uint64_t argument;
	} put = {{WRITE_CM_EVENT, sizeof(put) - sizeof(put.header), 0},
		 .status = 5,
		 .argument = 0x1122334455667788};

	assert_int_equal(write(fd, &create, sizeof(create)), sizeof(create));
	put.id = created.id;
	for (put.event = USER; put.event <= INTERNAL; put.event++) {
		assert_int_equal(write(fd, &put, sizeof(put)), sizeof(put));
		assert_true(is_readable(fd, 0));
		assert_int_equal(write(fd, &get, sizeof(get)), sizeof(get));
		assert_int_equal(event.uid, 77);
		assert_int_equal(event.event, put.event);
		assert_int_equal(event.status, 5);
		assert_memory_equal(&event.param, &put.argument, sizeof(put.argument));
	}
	put.event = ESTABLISHED;
	assert_errno(write(fd, &put, sizeof(put)) < 0, EINVAL);
	put.event = USER;
	put.id++;
	assert_errno(write(fd, &put, sizeof(put)) < 0, ENOENT);
	assert_false(is_readable(fd, 0));
}
