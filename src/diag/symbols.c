/* Reads symbols and DWARF with libdw, which is loaded on first need and may be absent. */
#include "diag/symbols.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diag/demangle.h"

#define LIBDW_FUNCTIONS(X)               \
	X(dwfl_begin);                   \
	X(dwfl_end);                     \
	X(dwfl_report_elf);              \
	X(dwfl_report_end);              \
	X(dwfl_build_id_find_debuginfo); \
	X(dwfl_module_addrname);         \
	X(dwfl_module_nextcu);           \
	X(dwarf_haspc);                  \
	X(dwarf_getsrc_die);             \
	X(dwarf_lineno);                 \
	X(dwarf_linesrc);                \
	X(dwarf_child);                  \
	X(dwarf_siblingof);              \
	X(dwarf_tag);                    \
	X(dwarf_diename);                \
	X(dwarf_attr_integrate);         \
	X(dwarf_formstring);             \
	X(dwarf_attr);                   \
	X(dwarf_formudata);              \
	X(dwarf_getsrcfiles);            \
	X(dwarf_filesrc)

#define DEEPEST_SCOPE 32

static struct {
#define DECLARE(name) __typeof__(name) *name
	LIBDW_FUNCTIONS(DECLARE);
	bool loaded;
} dw;

static void load_libdw(void)
{
	void *library = dlopen("libdw.so.1", RTLD_LAZY | RTLD_LOCAL);

	dw.loaded = library;
#define LOAD(name) dw.loaded = dw.loaded && (dw.name = dlsym(library, #name))
	LIBDW_FUNCTIONS(LOAD);
}

/* Keeps the end of what is too long, since that tells paths apart. */
static void set_text(char *field, size_t size, const char *string)
{
	size_t length = string ? strlen(string) : 0;

	snprintf(field, size, "%s", length ? string + length - AV_MIN(length, size - 1) : "");
}

#define SET(field, string) set_text(field, sizeof(field), string)

static void set_function(struct av_stack_frame *frame, const char *symbol)
{
	av_function_name(frame->function, sizeof(frame->function), symbol ? symbol : "");
}

/* The plain name of a C++ function lacks its class and namespace, which the mangled one has. */
static void name_frame(struct av_stack_frame *frame, Dwarf_Die *function, const char *symbol)
{
	Dwarf_Attribute attribute;
	const char *name = dw.dwarf_formstring(
		dw.dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));

	if (!name || strncmp(name, "_Z", strlen("_Z")) != 0)
		name = symbol && !strncmp(symbol, "_Z", strlen("_Z")) ? symbol
								      : dw.dwarf_diename(function);
	if (name)
		set_function(frame, name);
}

/* The functions that hold an address, outermost first. */
struct scopes {
	unsigned count;
	Dwarf_Die functions[DEEPEST_SCOPE];
};

static bool find_scopes(Dwarf_Die *parent, Dwarf_Addr address, struct scopes *scopes,
			unsigned depth)
{
	Dwarf_Die die;

	if (depth == DEEPEST_SCOPE || dw.dwarf_child(parent, &die))
		return false;
	do {
		int tag = dw.dwarf_tag(&die);

		if (tag == DW_TAG_namespace && find_scopes(&die, address, scopes, depth + 1))
			return true;
		if (dw.dwarf_haspc(&die, address) <= 0)
			continue;
		if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine)
			scopes->functions[scopes->count++] = die;
		find_scopes(&die, address, scopes, depth + 1);
		return true;
	} while (!dw.dwarf_siblingof(&die, &die));
	return false;
}

/* Where an inlined function was called. */
static void set_call_line(struct av_stack_frame *frame, Dwarf_Die *unit, Dwarf_Die *inlined)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, line;
	Dwarf_Files *files;

	frame->line = 0;
	frame->file[0] = '\0';
	if (dw.dwarf_formudata(dw.dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) ||
	    dw.dwarf_formudata(dw.dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) ||
	    dw.dwarf_getsrcfiles(unit, &files, NULL))
		return;
	SET(frame->file, dw.dwarf_filesrc(files, file, NULL, NULL));
	frame->line = (unsigned)line;
}

static unsigned read_unit(Dwarf_Die *unit, Dwarf_Addr address, const char *symbol,
			  struct av_stack_frame *frames)
{
	Dwarf_Line *line = dw.dwarf_getsrc_die(unit, address);
	struct scopes scopes = {0};
	unsigned count = 1;
	int number;

	if (line && !dw.dwarf_lineno(line, &number)) {
		SET(frames->file, dw.dwarf_linesrc(line, NULL, NULL));
		frames->line = (unsigned)number;
	}
	find_scopes(unit, address, &scopes, 0);
	while (scopes.count--) {
		Dwarf_Die *function = &scopes.functions[scopes.count];

		name_frame(&frames[count - 1], function, scopes.count ? NULL : symbol);
		if (!scopes.count || count == AV_MAX_INLINED)
			break;
		frames[count] = frames[0];
		set_call_line(&frames[count++], unit, function);
	}
	return count;
}

static unsigned read_module(Dwfl_Module *module, Dwarf_Addr address, struct av_stack_frame *frames)
{
	const char *symbol = dw.dwfl_module_addrname(module, address);
	Dwarf_Addr bias;

	if (symbol)
		set_function(frames, symbol);
	/* Clang writes no index of addresses, so each unit is asked. */
	for (Dwarf_Die *unit = NULL; (unit = dw.dwfl_module_nextcu(module, unit, &bias));)
		if (dw.dwarf_haspc(unit, address - bias) > 0)
			return read_unit(unit, address - bias, symbol, frames);
	return 1;
}

static unsigned read_object(const char *path, Dwarf_Addr base, Dwarf_Addr address,
			    struct av_stack_frame *frames)
{
	/* The standard search for separate debug files would also ask servers on the network. */
	const Dwfl_Callbacks callbacks = {.find_debuginfo = dw.dwfl_build_id_find_debuginfo};
	Dwfl *session = dw.dwfl_begin(&callbacks);
	Dwfl_Module *module =
		session ? dw.dwfl_report_elf(session, path, path, -1, base, true) : NULL;
	unsigned count = 1;

	if (module && !dw.dwfl_report_end(session, NULL, NULL))
		count = read_module(module, address, frames);
	dw.dwfl_end(session);
	return count;
}

unsigned av_symbols_find(const void *return_address, bool in_libraries,
			 struct av_stack_frame frames[AV_MAX_INLINED])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const char *call = (const char *)return_address - 1;
	struct link_map *object;
	Dl_info info;

	if (!dladdr1(call, &info, (void **)&object, RTLD_DL_LINKMAP))
		return 0;
	*frames = (struct av_stack_frame){
		.offset = (uintptr_t)call - object->l_addr,
		.in_executable = !*object->l_name,
	};
	SET(frames->object,
	    frames->in_executable ? program_invocation_short_name : basename(object->l_name));
	set_function(frames, info.dli_sname);
	pthread_once(&once, load_libdw);
	if (!dw.loaded || !(in_libraries || frames->in_executable))
		return 1;
	return read_object(frames->in_executable ? "/proc/self/exe" : object->l_name,
			   object->l_addr, (uintptr_t)call, frames);
}
