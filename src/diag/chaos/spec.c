/* Reads the value of --chaos. */
#include "diag/chaos/spec.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "diag/names.h"
#include "os/clock.h"
#include "os/say.h"

#define LONGEST_HOLD AV_SECOND
#define BLANKS " \t\r\n"
#define LIKELY_TYPO 3 /* letters */

struct reader {
	const char *option;
	struct av_chaos_spec *spec;
	uint32_t excluded;
	bool chosen; /* a word has said which kinds are wanted */
	const char *word;
	size_t length;
};

static bool reject(const struct reader *reader, const char *complaint)
{
	av_say(AV_ERROR, "%s: \"%.*s\": %s", reader->option, (int)AV_MIN(reader->length, 200U),
	       reader->word, complaint);
	return false;
}

static bool reject_kind(const struct reader *reader, const char *name, size_t length)
{
	AV_TEXT(typed, 32);
	AV_TEXT(complaint, 128);
	const char *nearest = "all";

	av_text_add(&typed, "%.*s", (int)AV_MIN(length, typed.size), name);
	for (enum av_liberty kind = AV_LATE_START; kind < AV_LIBERTIES; kind++)
		if (av_word_distance(typed.data, av_liberties[kind].name) <
		    av_word_distance(typed.data, nearest))
			nearest = av_liberties[kind].name;
	av_text_add(&complaint, "there is no such kind; ");
	if (av_word_distance(typed.data, nearest) <= AV_MIN(length / 2, (size_t)LIKELY_TYPO))
		av_text_add(&complaint, "did you mean %s?", nearest);
	else
		av_text_add(&complaint, "`anyverbs explore --help` lists them");
	return reject(reader, complaint.data);
}

static uint32_t kinds_up_to(char class)
{
	uint32_t kinds = 0;

	for (enum av_liberty kind = AV_LATE_START; kind < AV_LIBERTIES; kind++)
		kinds |= av_liberties[kind].class <= class ? AV_LIBERTY_BIT(kind) : 0;
	return kinds;
}

static void add_escaped(struct av_text *text, const char *bytes, size_t length, const char *kept)
{
	for (const unsigned char *at = (const unsigned char *)bytes; length--; at++)
		av_text_add(text,
			    (*at < 128 && isalnum(*at)) || strchr(kept, *at) ? "%c" : "%%%02X",
			    *at);
}

void av_chaos_add_label(struct av_text *text, const char *label)
{
	av_text_add(text, "@");
	add_escaped(text, label, strlen(label), "._+:-");
}

static bool has_label(const char *labels, const char *label, size_t length)
{
	for (const char *at = labels; at; at = strchr(at + 1, '@'))
		if (!strncmp(at, label, length) && (at[length] == '@' || !at[length]))
			return true;
	return false;
}

bool av_chaos_labels_match(const char *wanted, const char *labels)
{
	for (size_t length; *wanted; wanted += length) {
		length = 1 + strcspn(wanted + 1, "@");
		if (!*labels || !has_label(labels, wanted, length))
			return false;
	}
	return true;
}

static bool read_hold(const struct reader *reader, const char *text, uint64_t *hold)
{
	static const struct {
		const char *name;
		uint64_t size;
	} units[] = {{"us", AV_MICROSECOND}, {"ms", AV_MILLISECOND}, {"s", AV_SECOND}};
	char *unit;
	uint64_t count = strtoull(text, &unit, 10);
	size_t length = (size_t)(reader->word + reader->length - unit);

	for (size_t i = 0; isdigit((unsigned char)*text) && i < AV_COUNT(units); i++)
		if (length == strlen(units[i].name) && !memcmp(unit, units[i].name, length) &&
		    count && count <= LONGEST_HOLD / units[i].size) {
			*hold = count * units[i].size;
			return true;
		}
	return reject(reader, "after = comes a whole time from 1us to 1s, such as 20ms");
}

static bool read_rule(struct reader *reader, enum av_liberty kind, const char *labels)
{
	const char *end = reader->word + reader->length;
	const char *equals = memchr(labels, '=', (size_t)(end - labels));

	if (reader->spec->rule_count == AV_CHAOS_MAX_RULES)
		return reject(reader, "at most 256 words may have @ or =");
	struct av_chaos_rule *rule = &reader->spec->rules[reader->spec->rule_count++];
	struct av_text text = av_text_in(rule->labels, sizeof(rule->labels));

	rule->kind = kind;
	rule->hold = 0;
	add_escaped(&text, labels, (size_t)((equals ? equals : end) - labels), "._+:-@%");
	if (text.length + 1 >= text.size)
		return reject(reader, "the place is too long");
	if (strstr(text.data, "@@") || (text.length && text.data[text.length - 1] == '@'))
		return reject(reader, "after @ comes a place, such as client.c:41");
	return !equals || read_hold(reader, equals + 1, &rule->hold);
}

static bool word_is(const struct reader *reader, const char *word)
{
	return reader->length == strlen(word) && !memcmp(reader->word, word, reader->length);
}

static bool read_word(struct reader *reader)
{
	bool excluding = *reader->word == '-';
	const char *name = reader->word + excluding;
	size_t rest = reader->length - excluding, length = AV_MIN(strcspn(name, "@="), rest);
	enum av_liberty kind = av_liberty_called(name, length);

	reader->chosen |= !excluding;
	if (word_is(reader, "default") || word_is(reader, "all"))
		reader->spec->kinds |= kinds_up_to(word_is(reader, "all") ? 'C' : 'B');
	else if (!kind)
		return word_is(reader, "none") || reject_kind(reader, name, length);
	else if (excluding && length < rest)
		return reject(reader, "a kind is left out as a whole, without @ or =");
	else if (excluding)
		reader->excluded |= AV_LIBERTY_BIT(kind);
	else if (length == rest)
		reader->spec->kinds |= AV_LIBERTY_BIT(kind);
	else if (!read_rule(reader, kind, name + length))
		return false;
	reader->spec->named |= AV_LIBERTY_BIT(kind);
	return true;
}

/* Takes the word at text without its blanks, and returns the comma or the end that follows. */
static const char *take_word(struct reader *reader, const char *text)
{
	reader->word = text + strspn(text, BLANKS);
	reader->length = strcspn(reader->word, ",");

	const char *end = reader->word + reader->length;

	while (reader->length && strchr(BLANKS, reader->word[reader->length - 1]))
		reader->length--;
	return end;
}

static bool read_words(struct reader *reader, const char *text)
{
	struct av_chaos_spec *spec = reader->spec;

	spec->kinds = spec->named = spec->rule_count = 0;
	while (*text) {
		text = take_word(reader, text + (*text == ','));
		if (reader->length && !read_word(reader))
			return false;
	}
	spec->kinds = (reader->chosen ? spec->kinds : kinds_up_to('B')) & ~reader->excluded;
	return true;
}

bool av_chaos_read(const char *text, struct av_chaos_spec *spec)
{
	struct reader reader = {.option = "--chaos", .spec = spec};
	const char *rest = take_word(&reader, text);
	char *end;

	errno = 0;
	spec->seed = strtoull(reader.word, &end, 10);
	if (!isdigit((unsigned char)*reader.word) || end != reader.word + reader.length || errno)
		return reject(&reader, "the seed comes first, and is a whole number below 2^64, as "
				       "in --chaos 7 or --chaos 7,all");
	return read_words(&reader, rest);
}

bool av_chaos_read_kinds(const char *text, struct av_chaos_spec *spec)
{
	return read_words(&(struct reader){.option = "--kinds", .spec = spec}, text);
}
