/* GCC's AddressSanitizer refuses to start behind a preloaded library unless it is told not to
 * check. */

/* Weak, like the runtime's own, so that a program's definition wins. It runs before the runtime. */
__attribute__((weak, visibility("default"), no_sanitize("address", "thread", "undefined")))
const char *
asan_default_options(void) __asm__("__asan_default_options");

const char *asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
