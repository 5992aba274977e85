/* Finding a cause's wording, and filling in its values. */
#include "diag/wording.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "diag/names.h"
#include "topology/ports.h"
#include "wire/gid.h"

#define NAME_SIZE 40

extern const struct av_wording av_device_wording[], av_call_wording[], av_verbs_wording[],
	av_check_wording[], av_cm_wording[], av_roce_wording[], av_mlx5_wording[],
	av_scif_wording[], av_kverbs_wording[], av_chaos_wording[];

const struct av_area av_areas[] = {
	{"Requests and receives", av_device_wording},
	{"Refused calls and endless waits", av_call_wording},
	{"libibverbs", av_verbs_wording},
	{"Findings of --check", av_check_wording},
	{"Findings of explore", av_chaos_wording},
	{"Connection manager", av_cm_wording},
	{"RoCEv2", av_roce_wording},
	{"mlx5 and DEVX", av_mlx5_wording},
	{"SCIF", av_scif_wording},
	{"Kernel-style verbs", av_kverbs_wording},
	{NULL, NULL},
};

struct field {
	char name[NAME_SIZE], suffix[NAME_SIZE];
};

const struct av_wording *av_wording_of(enum av_cause_code code)
{
	for (const struct av_area *area = av_areas; area->title; area++)
		for (const struct av_wording *entry = area->wording; entry->code; entry++)
			if (entry->code == code)
				return entry;
	return NULL;
}

static unsigned read_fields(enum av_cause_code code, struct field fields[AV_CAUSE_VALUES])
{
	const char *at = av_cause_value_names(code);
	unsigned count = 0;

	for (; *at && count < AV_CAUSE_VALUES; count++) {
		int name = (int)strcspn(at, ": "), whole = (int)strcspn(at, " ");
		int suffix = AV_MAX(whole - name - 1, 0);

		snprintf(fields[count].name, NAME_SIZE, "%.*s", name, at);
		snprintf(fields[count].suffix, NAME_SIZE, "%.*s", suffix, at + whole - suffix);
		at += whole + strspn(at + whole, " ");
	}
	return count;
}

static bool ends_with(const char *string, const char *end)
{
	return strlen(string) >= strlen(end) && !strcmp(string + strlen(string) - strlen(end), end);
}

static void add_value(struct av_text *text, const struct field *field, uint64_t value)
{
	enum av_name_set set = av_name_set_called(field->suffix);
	bool is_number = ends_with(field->name, "qp") || ends_with(field->name, "srq");

	if (set != AV_NAME_SETS)
		av_text_add_name(text, set, value);
	else if (!strcmp(field->suffix, "x"))
		av_text_add(text, "0x%0*" PRIx64, is_number ? 6 : 1, value);
	else if (!strcmp(field->suffix, "time"))
		av_text_add_duration(text, value);
	else if (!strcmp(field->suffix, "device"))
		av_text_add(text, "%s", av_device_name((unsigned)value).text);
	else if (!strcmp(field->suffix, "signed"))
		av_text_add(text, "%" PRId64, (int64_t)value);
	else
		av_text_add(text, "%" PRIu64, value);
}

/* A sentence names the port, and JSON gives its number. */
static bool is_port(const struct field *field)
{
	return !strcmp(field->suffix, "port");
}

static void add_gid(struct av_text *text, uint64_t high, uint64_t low)
{
	union ibv_gid gid = {.global = {htobe64(high), htobe64(low)}};

	av_text_add(text, "%s", av_gid_text(&gid).text);
}

static bool add_named(struct av_text *text, const char *name, enum av_cause_code code,
		      const struct av_cause *cause, const char *subject)
{
	struct field fields[AV_CAUSE_VALUES];
	unsigned count = read_fields(code, fields), i = 0;
	size_t length = strlen(name);
	bool is_subject = !strcmp(name, "subject");

	while (i < count &&
	       (strncmp(fields[i].name, name, length) != 0 ||
		(fields[i].name[length] && strcmp(fields[i].name + length, "_high") != 0)))
		i++;
	bool is_gid = i < count && fields[i].name[length];
	bool known = is_subject || i + is_gid < count;

	if (!cause || !known)
		av_text_add(text, "<%s>", name);
	else if (is_subject)
		av_text_add(text, "%s", subject ? subject : "it");
	else if (is_gid)
		add_gid(text, cause->value[i], cause->value[i + 1]);
	else if (is_port(&fields[i]))
		av_text_add(text, "%s", av_port_name((av_port_id)cause->value[i]).text);
	else
		add_value(text, &fields[i], cause->value[i]);
	return known;
}

bool av_text_add_wording(struct av_text *text, const char *sentence, enum av_cause_code code,
			 const struct av_cause *cause, const char *subject)
{
	const char *open, *close;
	bool known = true;

	while ((open = strchr(sentence, '{')) && (close = strchr(open, '}'))) {
		char name[NAME_SIZE];

		av_text_add(text, "%.*s", (int)(open - sentence), sentence);
		snprintf(name, sizeof(name), "%.*s", (int)(close - open - 1), open + 1);
		known &= add_named(text, name, code, cause, subject);
		sentence = close + 1;
	}
	av_text_add(text, "%s", sentence);
	return known;
}

void av_text_add_values(struct av_text *text, const struct av_cause *cause)
{
	struct field fields[AV_CAUSE_VALUES];
	unsigned count = read_fields(cause->code, fields);

	av_text_add(text, "{");
	for (unsigned i = 0; i < count; i++) {
		const char *quote = *fields[i].suffix && strcmp(fields[i].suffix, "signed") != 0 &&
						    !is_port(&fields[i])
					    ? "\""
					    : "";

		av_text_add(text, "%s\"%s\":%s", i ? "," : "", fields[i].name, quote);
		add_value(text, &fields[i], cause->value[i]);
		av_text_add(text, "%s", quote);
	}
	av_text_add(text, "}");
}
