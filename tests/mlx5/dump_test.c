/* Hex dumps, in the forms that logs have them. */
#include "diag/mlx5/dump.h"

#include <stdlib.h>
#include <string.h>

#include "support/harness.h"

static char output[8192];

static bool explain(const char *text, enum ibv_wc_status expected)
{
	FILE *out = fmemopen(output, sizeof(output), "w");
	enum ibv_wc_status status;
	bool found = av_mlx5_explain_dump(text, out, &status);

	fclose(out);
	assert_int_equal(status, expected);
	return found;
}

#define expect_output(text) assert_non_null(strstr(output, text))
#define ZEROS "00000000 00000000 00000000 00000000"
#define ZERO_BYTES "00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00\n"

TEST(dump__cqe_from_libmlx5)
{
	assert_true(explain("mlx5: host: got completion with error:\n" ZEROS "\n" ZEROS "\n" ZEROS
			    "\n"
			    "00000000 00008813 08000a2b 0005d3d2\n",
			    IBV_WC_REM_ACCESS_ERR));
	expect_output("QP        0x000a2b, wqe_counter 5");
	expect_output("RDMA_WRITE");
	expect_output("syndrome  0x13, vendor syndrome 0x88");
}

TEST(dump__cqe_from_the_kernel)
{
	assert_true(
		explain("[ 12.5] infiniband mlx5_0: dump error cqe\n[ 12.5] 00000000: " ZERO_BYTES
			"[ 12.5] 00000010: " ZERO_BYTES "[ 12.5] 00000020: " ZERO_BYTES
			"[ 12.5] 00000030: 00 00 00 00 00 00 81 15 0a 00 01 02 00 07 00 d3\r\n",
			IBV_WC_RETRY_EXC_ERR));
	expect_output("(SEND)");
}

TEST(dump__cqe_of_128_bytes_on_one_line)
{
	assert_true(explain(
		ZEROS " " ZEROS " " ZEROS " " ZEROS " " ZEROS " " ZEROS " "
		      "00000000 00000007 00000000 00000030 00000000 00000000 00000102 00010030",
		IBV_WC_SUCCESS));
	expect_output("48 bytes, immediate 0x00000007");
}

TEST(dump__wqe)
{
	assert_true(explain(
		"00000311 00010204 00000008 00000000\n00007f00 00001000 00001a07 00000000\n"
		"00000000 00000002 00000000 00000001\n00000008 00001b08 00007f00 00002000\n",
		IBV_WC_SUCCESS));
	expect_output("opcode 0x11 (ATOMIC_CS), opmod 0, index 3, QP 0x000102, ds 4");
	expect_output("address 0x7f0000001000, rkey 0x1a07");
	expect_output("swap 0x2, compare 0x1");
	expect_output("8 bytes, lkey 0x1b08, address 0x7f0000002000");
}

TEST(dump__wqe_that_is_cut_short)
{
	assert_true(explain("0x00000008, 0x00010203, 0x00000008, 0x00000000", IBV_WC_SUCCESS));
	expect_output("lies beyond the end");
}

TEST(dump__is_not_found_in_other_text)
{
	static const char *const texts[] = {
		"", "12", "0x13", "deadbeef", "status 12 vendor_err 0x81", ZEROS};

	for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++)
		assert_false(explain(texts[i], IBV_WC_SUCCESS));
}

TEST(dump__wqe_of_a_masked_atomic)
{
	assert_true(explain(
		"09000315 00010204 00000008 00000000\n00007f00 00001000 00001a07 00000000\n"
		"00000000 00000002 00000000 00000080\n00000008 00001b08 00007f00 00002000\n",
		IBV_WC_SUCCESS));
	expect_output("add 0x2, field boundaries 0x80");
}
