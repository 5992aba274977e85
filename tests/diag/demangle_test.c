/* What is left of a demangled name. */
#include <stdio.h>

#include "diag/demangle.h"
#include "support/harness.h"

TEST(shorten_function__keeps_the_qualified_name)
{
	static const char *const cases[][2] = {
		{"a::B::c(int, void (*)(char)) const", "a::B::c"},
		{"f(int) [clone .cold]", "f"},
		{"std::pair<int, int> a::f<unsigned long>(int)", "a::f<unsigned long>"},
		{"(anonymous namespace)::f()", "(anonymous namespace)::f"},
		{"B::operator()(int)", "B::operator()"},
		{"bool operator< <int>(B<int>)", "operator< <int>"},
		{"B::operator unsigned int() const", "B::operator unsigned int"},
		{"B::f() const::{lambda(int)#1}::operator()(int) const",
		 "B::f() const::{lambda(int)#1}::operator()"},
		{"a::B<std::map<unsigned long, std::vector<char> > >::operator->()",
		 "a::B<>::operator->"},
		{"a_namespace_with_a_long_name::and_a_class_with_another::f()",
		 "a_namespace_with_a_long_name::and_a_class_wi..."},
		{"core::fmt::write::h0123", "core::fmt::write::h0123"},
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		char full[128], name[48];

		snprintf(full, sizeof(full), "%s", cases[i][0]);
		av_shorten_function(name, sizeof(name), full);
		assert_string_equal(name, cases[i][1]);
	}
}
