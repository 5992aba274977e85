/* Two fabrics, and a fabric with a key, as far as one user can show them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diag/explained.h"

static void use_own_fabric(struct peer *peer)
{
	char path[256];

	snprintf(path, sizeof(path), "%s/fabric-%d", scratch_directory(), is_first(peer));
	assert_ok(setenv("ANYVERBS_FABRIC", path, 1));
}

TEST_PAIR(send__to_a_qp_of_another_fabric, .each = EACH_LINK)
{
	use_own_fabric(peer);

	struct endpoint *e = connect_to(peer, SHORT_TIMEOUT);

	post_receive(e);
	barrier(peer);
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_SEND);
	expect_completion(e->recv_cq, IBV_WC_WR_FLUSH_ERR);
	expect_message("error[peer-unknown]", "probably in another fabric");
	expect_message("error[peer-unknown]", "its fabric is %s", getenv("ANYVERBS_FABRIC"));
}

TEST_PAIR(datagram__to_a_qp_of_another_fabric)
{
	use_own_fabric(peer);

	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD);

	post_receive(e);
	barrier(peer);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_no_completion(e->recv_cq);
	expect_message("warning[peer-unknown]", "probably in another fabric");
}

TEST_PAIR(group__the_key_is_in_no_socket_name, .each = EACH_MEMORY)
{
	char text[256];

	snprintf(text, sizeof(text), "%u", getegid());
	assert_ok(setenv("ANYVERBS_GROUP", text, 1));
	umask(077);

	struct endpoint *e = connect_to(peer);

	if (is_first(peer)) {
		fill_pattern(e->buffer, 5000, 1);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 5000);
	}
	barrier(peer);
	expect_pattern(e->buffer, 5000, 1);
	snprintf(text, sizeof(text), "%s/anyverbs-key", getenv("ANYVERBS_FABRIC"));

	char *key = read_text(text), *sockets = read_text("/proc/net/unix");

	assert_int_equal(strlen(key), 32);
	assert_non_null(strstr(sockets, "anyverbs-member-"));
	assert_null(strstr(sockets, key));
	free(key);
	free(sockets);
	expect_silence();
}
