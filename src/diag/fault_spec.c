/* Parses --fault: clauses parted by commas, each KIND[=VALUE] and then any :SELECTOR=VALUE. */
#include "diag/fault_spec.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <infiniband/verbs.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diag/names.h"
#include "os/clock.h"
#include "os/say.h"
#include "topology/hosts.h"

#define DEFAULT_DELAY (20 * AV_MILLISECOND)
#define LONGEST_TIME (86400 * AV_SECOND)
#define REQUESTS (AV_FAULT_RECV - 1)
#define SHOWN_CONTEXT 40

/* Each list ends with NULL. The first seven kinds stand as in enum av_fault_kind. */
static const char *const kinds[] = {
	"fail", "errno",     "delay",   "late",    "break", "port-down", "fatal",
	"loss", "duplicate", "reorder", "corrupt", "seed",  NULL,
};
enum {
	KIND_LOSS = AV_FAULT_FATAL + 1,
	KIND_SEED = KIND_LOSS + 4
};

static const char *const selectors[] = {
	"op",    "qp",  "min",  "after", "nth",     "from", "every",  "times",
	"share", "for", "rank", "call",  "program", "host", "device", NULL,
};
enum selector {
	OP,
	QP,
	MIN,
	AFTER,
	NTH,
	FROM,
	EVERY,
	TIMES,
	SHARE,
	FOR,
	RANK,
	CALL,
	PROGRAM,
	HOST,
	DEVICE
};

static const char *const operations[] = {"send", "write", "read", "atomic", "bind", "recv", NULL};

/* The calls that ask av_fault_call. */
static const char *const calls[] = {
	"ibv_alloc_pd",
	"ibv_reg_mr",
	"ibv_dereg_mr",
	"ibv_open_device",
	"ibv_rereg_mr",
	"ibv_alloc_mw",
	"ibv_create_comp_channel",
	"ibv_create_cq",
	"ibv_resize_cq",
	"ibv_create_srq",
	"ibv_modify_srq",
	"ibv_create_qp",
	"ibv_open_qp",
	"ibv_modify_qp",
	"ibv_create_ah",
	"ibv_open_xrcd",
	"rdma_create_id",
	"rdma_bind_addr",
	"rdma_resolve_addr",
	"rdma_resolve_route",
	"rdma_listen",
	"rdma_connect",
	"rdma_accept",
	"rdma_join_multicast",
	"ibv_attach_mcast",
	"ibv_post_send",
	"ibv_post_recv",
	"ibv_post_srq_recv",
	"scif_open",
	"scif_bind",
	"scif_connect",
	"scif_accept",
	"scif_send",
	"scif_recv",
	"scif_register",
	"scif_unregister",
	"scif_mmap",
	"scif_readfrom",
	"scif_writeto",
	"scif_vreadfrom",
	"scif_vwriteto",
	"scif_fence_mark",
	"scif_fence_wait",
	"scif_fence_signal",
	NULL,
};

/* NAME or NAME=VALUE, and where each stands in the text. */
struct part {
	char name[AV_FAULT_NAME_SIZE], value[AV_FAULT_NAME_SIZE];
	size_t start, value_start, end;
	bool has_value;
	struct av_fault_mistake *mistake;
};

__attribute__((format(printf, 3, 4))) static bool reject(const struct part *part, bool in_value,
							 const char *format, ...)
{
	struct av_fault_mistake *mistake = part->mistake;
	va_list arguments;

	mistake->offset = in_value ? part->value_start : part->start;
	mistake->length = in_value ? part->end - part->value_start : strlen(part->name);
	va_start(arguments, format);
	vsnprintf(mistake->message, sizeof(mistake->message), format, arguments);
	va_end(arguments);
	return false;
}

static bool read_part(const char *text, size_t start, struct part *part)
{
	size_t length = strcspn(text + start, ",:"), name = strcspn(text + start, ",:=");

	part->has_value = name < length;
	part->start = start;
	part->value_start = start + name + part->has_value;
	part->end = start + length;
	snprintf(part->name, sizeof(part->name), "%.*s", (int)AV_MIN(name, sizeof(part->name) - 1),
		 text + start);
	if (part->end - part->value_start >= sizeof(part->value))
		return reject(part, true, "this value is too long");
	snprintf(part->value, sizeof(part->value), "%.*s", (int)(part->end - part->value_start),
		 text + part->value_start);
	return true;
}

/* The word's place in the list, or -1 after a rejection that offers the nearest or all. */
static int choose(const struct part *part, bool in_value, const char *word, const char *noun,
		  const char *const *list)
{
	const char *nearest = list[0];
	AV_TEXT(all, 200);

	for (int i = 0; list[i]; i++) {
		if (!strcmp(word, list[i]))
			return i;
		if (av_word_distance(word, list[i]) < av_word_distance(word, nearest))
			nearest = list[i];
		av_text_add(&all, "%s%s", i ? ", " : "", list[i]);
	}
	if (av_word_distance(word, nearest) <= AV_MIN(strlen(word) / 2, 2) ||
	    all.length == all.size - 1)
		reject(part, in_value, "unknown %s \"%s\"; did you mean \"%s\"?", noun, word,
		       nearest);
	else
		reject(part, in_value, "unknown %s \"%s\"; there are %s", noun, word, all.data);
	return -1;
}

static bool read_number(const struct part *part, uint64_t least, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(part->value, &end, 10);
	if (isdigit((unsigned char)*part->value) && !*end && !errno && *number >= least)
		return true;
	return reject(part, true, "%s needs a whole number from %d on", part->name, (int)least);
}

/* Not strtod, which follows the program's locale. Returns what follows the number, or NULL. */
static const char *read_decimal(const char *at, double *number)
{
	double scale = 1;

	if (!isdigit((unsigned char)*at))
		return NULL;
	for (*number = 0; isdigit((unsigned char)*at); at++)
		*number = *number * 10 + (*at - '0');
	if (*at == '.' && isdigit((unsigned char)at[1]))
		while (isdigit((unsigned char)*++at))
			*number += (*at - '0') / (scale *= 10);
	return at;
}

static bool read_share(const struct part *part, double *share)
{
	const char *rest = read_decimal(part->value, share);

	if (rest && *rest == '%') {
		*share /= 100;
		rest++;
	}
	return (rest && !*rest && *share <= 1) ||
	       reject(part, true, "%s needs a share up to 100%%, such as 1%% or 0.01", part->name);
}

static const char *read_time(const char *at, uint64_t *time)
{
	static const struct {
		const char *name;
		uint64_t size;
	} units[] = {{"us", AV_MICROSECOND}, {"ms", AV_MILLISECOND}, {"s", AV_SECOND}};
	double number;

	at = read_decimal(at, &number);
	for (size_t i = 0; at && i < AV_COUNT(units); i++) {
		double scaled = number * (double)units[i].size;

		if (!strncmp(at, units[i].name, strlen(units[i].name)) && scaled <= LONGEST_TIME) {
			*time = (uint64_t)scaled;
			return at + strlen(units[i].name);
		}
	}
	return NULL;
}

/* With longest, also a range such as 1ms-5ms. */
static bool read_times(const struct part *part, uint64_t *time, uint64_t *longest)
{
	const char *rest = read_time(part->value, time);

	if (longest)
		*longest = *time;
	if (longest && rest && *rest == '-')
		rest = read_time(rest + 1, longest);
	if (!rest || *rest)
		return reject(part, true,
			      "%s needs a time of at most a day in us, ms or s, such as 5ms",
			      part->name);
	return !longest || *time <= *longest || reject(part, true, "the shorter time comes first");
}

static bool read_operations(const struct part *part, struct av_fault *fault)
{
	char words[sizeof(part->value)], *rest = memcpy(words, part->value, sizeof(words));

	fault->operations = 0;
	for (const char *word; (word = strsep(&rest, "+"));) {
		int bit = choose(part, true, word, "operation", operations);

		if (bit < 0)
			return false;
		fault->operations |= 1U << bit;
	}
	return !(fault->operations & AV_FAULT_RECV) || fault->kind == AV_FAULT_FAIL ||
	       fault->kind == AV_FAULT_LATE ||
	       reject(part, true, "only fail and late apply to receives");
}

static bool read_call(const struct part *part, struct av_fault *fault)
{
	memcpy(fault->call, part->value, sizeof(fault->call));
	for (const char *const *call = calls; *call; call++)
		if (!fnmatch(part->value, *call, 0))
			return true;
	return !strncmp(part->value, "scif_", strlen("scif_")) ||
	       choose(part, true, part->value, "call", calls) >= 0;
}

static bool read_host(const struct part *part, struct av_fault *fault)
{
	fault->host = (unsigned)(av_parse_host(part->value) + 1);
	if (!av_in_cluster())
		return reject(part, false, "there are hosts only inside `anyverbs cluster`");
	return fault->host - 1 < av_host_count() ||
	       reject(part, true, "there is no such host; this cluster has host0 to host%u",
		      av_host_count() - 1);
}

static bool read_device(const struct part *part, struct av_fault *fault)
{
	fault->device = (unsigned)(av_parse_device(part->value) + 1);
	return av_device(fault->device - 1) ||
	       reject(part, true, "there is no such device; ibv_devices lists them");
}

static bool applies(enum selector selector, enum av_fault_kind kind)
{
	if (selector == FOR)
		return kind == AV_FAULT_PORT_DOWN;
	if (selector == DEVICE)
		return kind != AV_FAULT_ERRNO;
	if (selector == CALL)
		return kind == AV_FAULT_ERRNO;
	return kind != AV_FAULT_ERRNO || selector > MIN;
}

static bool read_selector(const struct part *part, struct av_fault *fault, unsigned *given)
{
	uint64_t *const counts[] = {
		[QP] = &fault->qp,     [MIN] = &fault->min_bytes, [NTH] = &fault->nth,
		[FROM] = &fault->from, [EVERY] = &fault->every,   [TIMES] = &fault->times,
	};
	int selector = choose(part, false, part->name, "selector", selectors);

	if (selector < 0)
		return false;
	if (!applies(selector, fault->kind))
		return reject(part, false, "%s does not apply to %s", part->name,
			      kinds[fault->kind]);
	if (*given & 1U << selector)
		return reject(part, false, "%s is given twice", part->name);
	if (!*part->value)
		return reject(part, false, "%s needs a value", part->name);
	*given |= 1U << selector;
	switch (selector) {
	case OP:
		return read_operations(part, fault);
	case AFTER:
		return read_times(part, &fault->after, NULL);
	case FOR:
		return read_times(part, &fault->duration, NULL);
	case SHARE:
		return read_share(part, &fault->share);
	case RANK:
		return read_number(part, 0, &fault->rank) &&
		       (++fault->rank || reject(part, true, "there is no such rank"));
	case CALL:
		return read_call(part, fault);
	case HOST:
		return read_host(part, fault);
	case DEVICE:
		return read_device(part, fault);
	case PROGRAM:
		memcpy(fault->program, part->value, sizeof(fault->program));
		return true;
	default:
		return read_number(part, 1, counts[selector]);
	}
}

static bool read_fault_value(const struct part *part, struct av_fault *fault)
{
	switch (fault->kind) {
	case AV_FAULT_FAIL:
		fault->value = IBV_WC_RETRY_EXC_ERR;
		return !part->has_value ||
		       (av_name_parse(AV_NAMES_STATUS, part->value, &fault->value) &&
			fault->value) ||
		       reject(part, true,
			      "fail needs the status of a failed completion, such as REM_ACCESS_ERR or 10");
	case AV_FAULT_ERRNO:
		fault->value = ENOMEM;
		return !part->has_value ||
		       av_name_parse(AV_NAMES_ERRNO, part->value, &fault->value) ||
		       reject(part, true, "errno needs an error's name or number, such as ENOMEM");
	case AV_FAULT_DELAY:
	case AV_FAULT_LATE:
		fault->value = fault->longest = DEFAULT_DELAY;
		return !part->has_value || read_times(part, &fault->value, &fault->longest);
	case AV_FAULT_PORT_DOWN:
		return !part->has_value ||
		       (read_number(part, 1, &fault->value) && fault->value <= AV_MAX_PORTS) ||
		       reject(part, true, "port-down needs a port from 1 to %d", AV_MAX_PORTS);
	default:
		return !part->has_value || reject(part, true, "%s takes no value", part->name);
	}
}

static bool read_fault(const char *text, struct part *part, struct av_fault *fault)
{
	const unsigned counting =
		1 << OP | 1 << MIN | 1 << NTH | 1 << FROM | 1 << EVERY | 1 << SHARE;
	const struct part head = *part;
	unsigned given = 0;

	fault->share = 1;
	fault->operations = fault->kind == AV_FAULT_LATE ? REQUESTS | AV_FAULT_RECV : REQUESTS;
	if (!read_fault_value(part, fault))
		return false;
	while (text[part->end] == ':')
		if (!read_part(text, part->end + 1, part) || !read_selector(part, fault, &given))
			return false;
	if (fault->kind == AV_FAULT_ERRNO && !*fault->call)
		return reject(&head, false,
			      "errno needs a call, as in errno=ENOMEM:call=ibv_reg_mr");
	if (fault->kind == AV_FAULT_FAIL && !head.has_value && fault->operations == AV_FAULT_RECV)
		fault->value = IBV_WC_LOC_PROT_ERR;
	fault->timed = fault->kind >= AV_FAULT_BREAK && given & 1 << AFTER && !(given & counting);
	if (fault->kind == AV_FAULT_PORT_DOWN && !(given & (1 << EVERY | 1 << SHARE | 1 << TIMES)))
		fault->times = 1;
	return true;
}

static bool read_clause(const char *text, struct part *part, struct av_fault_spec *spec)
{
	double *const shares[] = {&spec->wire.loss, &spec->wire.duplicate, &spec->wire.reorder,
				  &spec->wire.corrupt};
	int kind = choose(part, false, part->name, "fault", kinds);

	if (kind < 0)
		return false;
	if (kind < KIND_LOSS) {
		if (spec->count == AV_MAX_FAULTS)
			return reject(part, false, "there may be at most %d faults", AV_MAX_FAULTS);
		spec->faults[spec->count].kind = kind;
		return read_fault(text, part, &spec->faults[spec->count++]);
	}
	if (text[part->end] == ':')
		return reject(part, false, "%s takes no selectors", part->name);
	if (kind == KIND_SEED)
		return read_number(part, 0, &spec->wire.seed);
	spec->has_wire = true;
	return read_share(part, shares[kind - KIND_LOSS]);
}

bool av_fault_parse(const char *text, struct av_fault_spec *spec, struct av_fault_mistake *mistake)
{
	struct part part = {.mistake = mistake};

	*spec = (struct av_fault_spec){.wire.seed = 1};
	for (size_t start = 0;; start = part.end + 1) {
		if (!read_part(text, start, &part) || !read_clause(text, &part, spec))
			return false;
		if (!text[part.end])
			return true;
	}
}

bool av_fault_read(const char *text, struct av_fault_spec *spec)
{
	struct av_fault_mistake mistake;
	AV_TEXT(line, 1024);

	if (av_fault_parse(text, spec, &mistake))
		return true;
	size_t before = AV_MIN(mistake.offset, SHOWN_CONTEXT);
	const char *wrong = text + mistake.offset;

	av_text_add(&line, "%s", before < mistake.offset ? "  ..." : "  ");
	av_text_add_plain(&line, wrong - before, before);
	int column = (int)line.length;

	av_text_add_plain(&line, wrong, strnlen(wrong, mistake.length + SHOWN_CONTEXT));
	av_text_add(&line, "\n%*s^", column, "");
	for (size_t i = 1; i < mistake.length; i++)
		av_text_add(&line, "~");
	av_say(AV_ERROR, "--fault (ANYVERBS_FAULT): %s", mistake.message);
	if (mistake.length < strlen(text))
		fprintf(stderr, "%s\n", line.data);
	return false;
}
