/*
 * Finds hex dumps in a log. A dump is a run of lines that end in 8-digit words or 2-digit bytes,
 * 16 bytes or more to a line. Whatever comes before those on a line (a time, an offset) is skipped.
 */
#include "diag/mlx5/dump.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "diag/mlx5/describe.h"
#include "os/scratch.h"

enum {
	CQE_BYTES = 64,
	LINE_BYTES = 16,
	WORD_DIGITS = 8,
};

struct reader {
	FILE *out;
	enum ibv_wc_status status;
	unsigned dumps;
	size_t length;
	uint8_t bytes[AV_WQE_MAX_BYTES];
};

static bool separates(char c)
{
	return isspace((unsigned char)c) || c == ',';
}

/* The number of digits in the hexadecimal token that ends at end, or 0 if it is anything else. */
static size_t digits_before(const char *line, const char *end, const char **start)
{
	const char *at = end;

	while (at > line && isxdigit((unsigned char)at[-1]))
		at--;
	size_t digits = (size_t)(end - at);

	if (at - line >= 2 && at[-2] == '0' && tolower((unsigned char)at[-1]) == 'x')
		at -= 2;
	*start = at;
	return at == line || separates(at[-1]) || at[-1] == ':' ? digits : 0;
}

/* Reads a line from its end, into the end of bytes. Returns how many it found. */
static size_t read_line(const char *line, const char *end, uint8_t *bytes, size_t size)
{
	size_t found = 0, width = 0;

	for (const char *start = end;; end = start) {
		while (end > line && separates(end[-1]))
			end--;
		size_t digits = digits_before(line, end, &start);

		if (!width && (digits == 2 || (digits && digits % WORD_DIGITS == 0)))
			width = digits;
		if (!width || digits != width || digits / 2 > size - found)
			return found - found % LINE_BYTES;
		for (; digits; digits -= 2, end -= 2) {
			char pair[] = {end[-2], end[-1], '\0'};

			bytes[size - ++found] = (uint8_t)strtoul(pair, NULL, 16);
		}
	}
}

static bool looks_like_wqe(const uint8_t *bytes)
{
	struct av_wqe_control control = av_wqe_control(bytes);

	return av_wqe_shape(control.opcode)->name && control.ds && control.qp_number;
}

/* A dump does not say its transport, but only an address vector has this bit and this length. */
static enum ibv_qp_type guess_type(const uint8_t *wqe, size_t length)
{
	struct av_wqe_control control = av_wqe_control(wqe);
	const uint8_t *vector = wqe + AV_WQE_UNIT;

	if (length < MLX5_SEND_WQE_BB || control.ds < 4 || av_wqe_shape(control.opcode)->remote)
		return IBV_QPT_RC;
	bool inline_data = av_be32_at(vector) >> 16 == MLX5_INLINE_SEG >> 16;

	return !inline_data && av_wqe_address_bytes(vector) > AV_WQE_UNIT ? IBV_QPT_UD : IBV_QPT_RC;
}

/* Decodes the entry at the start of bytes, and returns its size. */
static size_t explain_entry(struct reader *reader, const uint8_t *bytes, size_t length)
{
	bool is_wqe = length < CQE_BYTES || looks_like_wqe(bytes);

	fprintf(reader->out, "%sAn mlx5 %s:\n", reader->dumps++ ? "\n" : "",
		is_wqe ? "send WQE" : "CQE");
	if (is_wqe) {
		av_describe_wqe(reader->out, bytes, length, guess_type(bytes, length));
		return (size_t)av_wqe_blocks(av_wqe_control(bytes).ds) * MLX5_SEND_WQE_BB;
	}
	enum ibv_wc_status status = av_describe_cqe(reader->out, bytes);

	if (reader->status == IBV_WC_SUCCESS)
		reader->status = status;
	return CQE_BYTES;
}

static void end_dump(struct reader *reader)
{
	static const uint8_t blank[CQE_BYTES];

	for (size_t at = 0; at < reader->length;) {
		size_t left = reader->length - at;

		/* The first half of a 128-byte CQE, or the unused end of a ring. */
		if (!memcmp(reader->bytes + at, blank, AV_MIN(left, sizeof(blank))))
			at += sizeof(blank);
		else
			at += explain_entry(reader, reader->bytes + at, left);
	}
	reader->length = 0;
}

bool av_mlx5_explain_dump(const char *text, FILE *out, enum ibv_wc_status *status)
{
	struct reader reader = {.out = out};
	AV_SCRATCH(uint8_t, bytes, AV_WQE_MAX_BYTES);

	while (*text) {
		const char *end = strchrnul(text, '\n');
		size_t found = read_line(text, end, bytes, AV_WQE_MAX_BYTES);

		if (!found || found > sizeof(reader.bytes) - reader.length)
			end_dump(&reader);
		memcpy(reader.bytes + reader.length, bytes + AV_WQE_MAX_BYTES - found, found);
		reader.length += found;
		text = *end ? end + 1 : end;
	}
	end_dump(&reader);
	*status = reader.status;
	return reader.dumps;
}
