/* The names of verbs constants. */
#include "diag/names.h"

#include "wire/qp_type.h"

#include <ctype.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LAST_ERRNO 133
#define LONGEST_WORD 64

#define SHORT(prefix, name) [prefix##name] = #name
#define WC(name) [IBV_WC_##name] = "IBV_WC_" #name
#define EVENT(name) [IBV_EVENT_##name] = "IBV_EVENT_" #name

/* The two tables of flags are indexed by bit. */
static const char *const access_names[] = {
	"LOCAL_WRITE", "REMOTE_WRITE", "REMOTE_READ", "REMOTE_ATOMIC",           "MW_BIND",
	"ZERO_BASED",  "ON_DEMAND",    "HUGETLB",     [20] = "RELAXED_ORDERING",
};

static const char *const mask_names[] = {
	"IBV_QP_STATE",
	"IBV_QP_CUR_STATE",
	"IBV_QP_EN_SQD_ASYNC_NOTIFY",
	"IBV_QP_ACCESS_FLAGS",
	"IBV_QP_PKEY_INDEX",
	"IBV_QP_PORT",
	"IBV_QP_QKEY",
	"IBV_QP_AV",
	"IBV_QP_PATH_MTU",
	"IBV_QP_TIMEOUT",
	"IBV_QP_RETRY_CNT",
	"IBV_QP_RNR_RETRY",
	"IBV_QP_RQ_PSN",
	"IBV_QP_MAX_QP_RD_ATOMIC",
	"IBV_QP_ALT_PATH",
	"IBV_QP_MIN_RNR_TIMER",
	"IBV_QP_SQ_PSN",
	"IBV_QP_MAX_DEST_RD_ATOMIC",
	"IBV_QP_PATH_MIG_STATE",
	"IBV_QP_CAP",
	"IBV_QP_DEST_QPN",
	[25] = "IBV_QP_RATE_LIMIT",
};

static const char *const state_names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

static const char *const opcode_names[] = {
	[IBV_WR_RDMA_WRITE] = "RDMA WRITE",
	[IBV_WR_RDMA_WRITE_WITH_IMM] = "RDMA WRITE with immediate",
	[IBV_WR_SEND] = "SEND",
	[IBV_WR_SEND_WITH_IMM] = "SEND with immediate",
	[IBV_WR_RDMA_READ] = "RDMA READ",
	[IBV_WR_ATOMIC_CMP_AND_SWP] = "COMPARE AND SWAP",
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = "FETCH AND ADD",
	[IBV_WR_LOCAL_INV] = "LOCAL INVALIDATE",
	[IBV_WR_BIND_MW] = "BIND",
	[IBV_WR_SEND_WITH_INV] = "SEND with invalidate",
	[IBV_WR_TSO] = "TSO",
};

static const char *const type_names[] = {
	SHORT(IBV_QPT_, RC),         SHORT(IBV_QPT_, UC),       SHORT(IBV_QPT_, UD),
	SHORT(IBV_QPT_, RAW_PACKET), SHORT(IBV_QPT_, XRC_SEND), SHORT(IBV_QPT_, XRC_RECV),
	SHORT(AV_QPT_, DCI),         SHORT(AV_QPT_, DCT),
};

static const char *const mtu_names[] = {NULL, "256", "512", "1024", "2048", "4096"};

static const char *const status_names[] = {
	WC(SUCCESS),          WC(LOC_LEN_ERR),       WC(LOC_QP_OP_ERR),     WC(LOC_EEC_OP_ERR),
	WC(LOC_PROT_ERR),     WC(WR_FLUSH_ERR),      WC(MW_BIND_ERR),       WC(BAD_RESP_ERR),
	WC(LOC_ACCESS_ERR),   WC(REM_INV_REQ_ERR),   WC(REM_ACCESS_ERR),    WC(REM_OP_ERR),
	WC(RETRY_EXC_ERR),    WC(RNR_RETRY_EXC_ERR), WC(LOC_RDD_VIOL_ERR),  WC(REM_INV_RD_REQ_ERR),
	WC(REM_ABORT_ERR),    WC(INV_EECN_ERR),      WC(INV_EEC_STATE_ERR), WC(FATAL_ERR),
	WC(RESP_TIMEOUT_ERR), WC(GENERAL_ERR),
};

static const char *const event_names[] = {
	EVENT(CQ_ERR),
	EVENT(QP_FATAL),
	EVENT(QP_REQ_ERR),
	EVENT(QP_ACCESS_ERR),
	EVENT(DEVICE_FATAL),
	EVENT(PORT_ACTIVE),
	EVENT(PORT_ERR),
	EVENT(SRQ_ERR),
	EVENT(COMM_EST),
	EVENT(SQ_DRAINED),
	EVENT(GID_CHANGE),
	EVENT(SRQ_LIMIT_REACHED),
	EVENT(QP_LAST_WQE_REACHED),
};

#define TABLE(names) names, AV_COUNT(names)

static const struct {
	const char *suffix;
	const char *const *names;
	size_t count;
	const char *prefix; /* that a user may leave out */
	bool flags;
} sets[AV_NAME_SETS] = {
	[AV_NAMES_ACCESS] = {"access", TABLE(access_names), "", true},
	[AV_NAMES_STATE] = {"state", TABLE(state_names), "", false},
	[AV_NAMES_MASK] = {"mask", TABLE(mask_names), "", true},
	[AV_NAMES_OPCODE] = {"opcode", TABLE(opcode_names), "", false},
	[AV_NAMES_QPTYPE] = {"qptype", TABLE(type_names), "", false},
	[AV_NAMES_MTU] = {"mtu", TABLE(mtu_names), "", false},
	[AV_NAMES_STATUS] = {"status", TABLE(status_names), "IBV_WC_", false},
	[AV_NAMES_EVENT] = {"event", TABLE(event_names), "IBV_EVENT_", false},
	[AV_NAMES_ERRNO] = {"errno", NULL, LAST_ERRNO + 1, "", false},
};

static const char *lookup(enum av_name_set set, uint64_t index)
{
	if (index >= sets[set].count)
		return NULL;
	if (set == AV_NAMES_ERRNO)
		return index ? strerrorname_np((int)index) : NULL;
	return sets[set].names[index];
}

const char *av_name(enum av_name_set set, uint64_t value)
{
	const char *name = lookup(set, value);

	return name ? name : "?";
}

static void add_flags(struct av_text *text, enum av_name_set set, uint64_t value)
{
	const char *separator = "";

	if (!value)
		av_text_add(text, "0");
	for (unsigned bit = 0; bit < sets[set].count; bit++) {
		if (!(value >> bit & 1) || !lookup(set, bit))
			continue;
		av_text_add(text, "%s%s", separator, lookup(set, bit));
		value &= ~(UINT64_C(1) << bit);
		separator = "|";
	}
	if (value)
		av_text_add(text, "%s0x%" PRIx64, separator, value);
}

void av_text_add_name(struct av_text *text, enum av_name_set set, uint64_t value)
{
	if (sets[set].flags)
		add_flags(text, set, value);
	else if (lookup(set, value))
		av_text_add(text, "%s", lookup(set, value));
	else
		av_text_add(text, "%" PRIu64, value);
}

bool av_name_parse(enum av_name_set set, const char *word, uint64_t *value)
{
	if (isdigit((unsigned char)*word)) {
		char *end;

		*value = strtoull(word, &end, tolower(word[1]) == 'x' ? 16 : 10);
		return !*end && lookup(set, *value);
	}
	for (*value = 0; *value < sets[set].count; ++*value) {
		const char *name = lookup(set, *value);

		if (name &&
		    (!strcasecmp(word, name) || !strcasecmp(word, name + strlen(sets[set].prefix))))
			return true;
	}
	return false;
}

enum av_name_set av_name_set_called(const char *suffix)
{
	enum av_name_set set = 0;

	while (set < AV_NAME_SETS && strcmp(sets[set].suffix, suffix) != 0)
		set++;
	return set;
}

unsigned av_word_distance(const char *a, const char *b)
{
	size_t length = strnlen(b, LONGEST_WORD);
	unsigned row[LONGEST_WORD + 1];

	for (size_t j = 0; j <= length; j++)
		row[j] = (unsigned)j;
	for (; *a; a++) {
		unsigned diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			unsigned changed = diagonal + (tolower(*a) != tolower(b[j - 1]));
			unsigned moved = AV_MIN(row[j], row[j - 1]) + 1;

			diagonal = row[j];
			row[j] = AV_MIN(changed, moved);
		}
	}
	return row[length];
}
