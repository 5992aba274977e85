/* The parts of the diagnostics that need no device: wording, text, ranges and the fault language.
 */
#include <string.h>

#include "diag/fault_spec.h"
#include "diag/wording.h"
#include "os/clock.h"
#include "os/interval.h"
#include "support/harness.h"

TEST(wording__every_cause_has_one_that_names_its_own_values)
{
	for (enum av_cause_code code = 1; code < AV_CAUSE_COUNT; code++) {
		const struct av_wording *wording = av_wording_of(code);
		AV_TEXT(text, 4096);

		if (!wording || !wording->summary || !wording->cause || !wording->fix)
			fail_with("%s has no wording", av_cause_name(code));
		if (!av_text_add_wording(&text, wording->cause, code, NULL, NULL) ||
		    !av_text_add_wording(&text, wording->fix, code, NULL, NULL))
			fail_with("the wording of %s names a value that it lacks",
				  av_cause_name(code));
		for (enum av_cause_code other = 1; other < code; other++)
			assert_string_not_equal(av_cause_name(other), av_cause_name(code));
	}
}

TEST(text__a_users_string_stays_text)
{
	static const char hostile[] = "a\"\\\n\033[2J\xc2\x9b\xff\xed\xa0\x80é\xe2\x82";
	AV_TEXT(plain, 128);
	AV_TEXT(json, 128);

	av_text_add_plain(&plain, hostile, strlen(hostile));
	assert_string_equal(plain.data,
			    "a\"\\\\x0a\\x1b[2J\\xc2\\x9b\\xff\\xed\\xa0\\x80é\\xe2\\x82");
	av_text_add_json(&json, hostile);
	assert_string_equal(
		json.data,
		"\"a\\\"\\\\\\n\\u001b[2J\\u00c2\\u009b\\u00ff\\u00ed\\u00a0\\u0080é\\u00e2\\u0082\"");
}

TEST(text__is_cut_to_its_buffer)
{
	AV_TEXT(text, 8);

	av_text_add(&text, "%s", "12345");
	av_text_add_line(&text, "%s", "6789");
	av_text_add(&text, "more");
	assert_string_equal(text.data, "12345\n6");
}

static bool add_up(struct av_interval *interval, void *sum)
{
	*(uintptr_t *)sum += (uintptr_t)interval;
	return false;
}

static void compare_with_plain_search(uint64_t places, uint64_t lengths)
{
	static struct av_interval all[300];
	bool present[AV_COUNT(all)] = {0};
	struct av_interval *root = NULL;

	for (int step = 0; step < 20000; step++) {
		size_t i = random_below(AV_COUNT(all));
		uint64_t start = random_below(places * 10), end = start + 1 + random_below(20),
			 lowest = UINT64_MAX;
		uintptr_t overlapping = 0, visited = 0;

		if (present[i]) {
			av_interval_remove(&root, &all[i]);
		} else {
			all[i].start = random_below(places) * 10;
			all[i].end = all[i].start + 1 + random_below(lengths);
			av_interval_insert(&root, &all[i]);
		}
		present[i] = !present[i];
		for (i = 0; i < AV_COUNT(all); i++)
			if (present[i] && all[i].start < end && start < all[i].end) {
				lowest = AV_MIN(lowest, all[i].start);
				overlapping += (uintptr_t)&all[i];
			}
		const struct av_interval *found = av_interval_find(root, start, end, NULL, NULL);

		assert_int_equal(found ? found->start : UINT64_MAX, lowest);
		assert_null(av_interval_find(root, start, end, add_up, &visited));
		assert_int_equal(visited, overlapping);
	}
}

TEST(interval__agrees_with_a_plain_search)
{
	compare_with_plain_search(500, 40);
}

TEST(interval__keeps_each_of_many_equal_ranges)
{
	compare_with_plain_search(20, 3);
}

static struct av_fault_spec spec;
static struct av_fault_mistake mistake;

TEST(fault__reads_each_kind_of_value)
{
	assert_true(av_fault_parse(
		"fail=10:op=send+read:share=2.5%,delay=1.5ms-2s,port-down=2:after=1s:for=10us,loss=0.25,seed=9",
		&spec, &mistake));
	assert_int_equal(spec.count, 3);
	assert_int_equal(spec.faults[0].value, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(spec.faults[0].operations, AV_FAULT_SEND | AV_FAULT_READ);
	assert_true(spec.faults[0].share > 0.0249 && spec.faults[0].share < 0.0251);
	assert_int_equal(spec.faults[1].value, 1500 * AV_MICROSECOND);
	assert_int_equal(spec.faults[1].longest, 2 * AV_SECOND);
	assert_true(spec.faults[2].timed);
	assert_int_equal(spec.faults[2].duration, 10 * AV_MICROSECOND);
	assert_true(spec.has_wire && spec.wire.loss == 0.25 && spec.wire.seed == 9);
}

TEST(fault__points_at_the_wrong_part)
{
	static const struct {
		const char *text, *from, *message;
	} cases[] = {
		{"dealy", "dealy", "did you mean \"delay\""},
		{"fail,", "", "there are fail, errno"},
		{"fail=SUCCESS", "SUCCESS", "failed completion"},
		{"fail:op=wirte", "wirte", "did you mean \"write\""},
		{"fail:nth=0", "0", "from 1 on"},
		{"fail:nth=99999999999999999999", "99999999999999999999", "whole number"},
		{"fail:nth=1:nth=2", "nth=2", "twice"},
		{"fail:nth", "nth", "needs a value"},
		{"fail:share=5", "5", "up to 100%"},
		{"fail:for=1s", "for=1s", "does not apply"},
		{"delay=5", "5", "us, ms or s"},
		{"delay=2s-1s", "2s-1s", "shorter"},
		{"break:op=recv", "recv", "only fail and late"},
		{"errno=EIO", "errno=EIO", "needs a call"},
		{"errno=EWHAT:call=*", "EWHAT:call=*", "name or number"},
		{"errno:call=ibv_reg_mem", "ibv_reg_mem", "did you mean \"ibv_reg_mr\""},
		{"port-down=3", "3", "from 1 to 2"},
		{"fatal=1", "1", "no value"},
		{"loss=1%:nth=2", "loss=1%:nth=2", "no selectors"},
	};

	for (size_t i = 0; i < AV_COUNT(cases); i++) {
		assert_false(av_fault_parse(cases[i].text, &spec, &mistake));
		assert_string_equal(cases[i].text + mistake.offset, cases[i].from);
		if (!strstr(mistake.message, cases[i].message))
			fail_with("%s: %s", cases[i].text, mistake.message);
	}
}

TEST(fault__survives_any_text)
{
	static const char *const pieces[] = {"fail",
					     "delay",
					     "errno",
					     "port-down",
					     "loss",
					     ",",
					     ":",
					     "=",
					     "+",
					     "-",
					     ".",
					     "%",
					     "op",
					     "call",
					     "after",
					     "rank",
					     "ms",
					     "1",
					     "99999999999999999999",
					     "\xff",
					     "*"};

	for (int round = 0; round < 20000; round++) {
		AV_TEXT(text, 512);

		for (uint64_t count = random_below(12); count--;)
			av_text_add(&text, "%s", pieces[random_below(AV_COUNT(pieces))]);
		if (!av_fault_parse(text.data, &spec, &mistake))
			assert_true(mistake.offset + mistake.length <= text.length &&
				    *mistake.message);
	}
}
