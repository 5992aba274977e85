/* From a return address to the frames that are worth showing. */
#include "diag/site.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "diag/symbols.h"
#include "os/clock.h"
#include "os/engine.h"
#include "os/lock.h"
#include "os/scratch.h"

#define KEPT_SITES 1024
#define KEPT_PROBES 16
#define STACK_DEPTH 48
#define RESOLVE_SECONDS 5

/* Filled once, by whoever takes the slot, and never freed. */
static struct kept {
	_Atomic bool taken;
	const void *caller;
	const void *_Atomic site;
} kept[KEPT_SITES];

/* Shared with the thread that reads the symbols; whichever is last frees it. */
struct job {
	_Atomic unsigned owners;
	_Atomic bool done;
	unsigned depth;
	const void *stack[STACK_DEPTH];
	struct av_place place;
};

static bool is_kept(const void *site)
{
	return (uintptr_t)site - (uintptr_t)kept < sizeof(kept);
}

/* Whether the code there does nothing but leave an unoptimised frame. */
static bool only_returns(const unsigned char *code)
{
#if defined(__x86_64__)
	code += code[0] == 0x90;
	if (code[0] == 0xc9) /* GCC: leave; ret */
		return code[1] == 0xc3;
	/* Clang: add $n, %rsp; pop %rbp; ret */
	return code[0] == 0x48 && code[1] == 0x83 && code[2] == 0xc4 && code[4] == 0x5d &&
	       code[5] == 0xc3;
#elif defined(__aarch64__)
	uint32_t word;

	memcpy(&word, code, sizeof(word));
	return (word & 0xfe407fff) == 0xa8407bfd; /* ldp x29, x30, [sp...] */
#else
	return code != NULL;
#endif
}

/* The site and its callers if it is on this thread's stack; else the site alone. */
static unsigned stack_from(const void *site, const void *stack[STACK_DEPTH])
{
	void *all[STACK_DEPTH];
	int depth = backtrace(all, STACK_DEPTH), first = 0;
	unsigned count = 1;

	while (first < depth && all[first] != site)
		first++;
	stack[0] = site;
	while (++first < depth)
		stack[count++] = all[first];
	return count;
}

static AV_COLD const void *keep_with_caller(const void *site)
{
	const void *stack[STACK_DEPTH];

	if (stack_from(site, stack) < 2)
		return site;
	for (unsigned probe = 0; probe < KEPT_PROBES; probe++) {
		struct kept *slot = &kept[((uintptr_t)stack[1] + probe) % KEPT_SITES];

		if (av_acquire(&slot->site) == site && slot->caller == stack[1])
			return slot;
		if (!atomic_exchange(&slot->taken, true)) {
			slot->caller = stack[1];
			av_release(&slot->site, site);
			return slot;
		}
	}
	return site;
}

const void *av_site_keep(const void *site)
{
	return site && !is_kept(site) && only_returns(site) ? keep_with_caller(site) : site;
}

const void *av_site_of_program(void)
{
	extern const char own_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
	extern const char own_end[] __asm__("_end") __attribute__((visibility("hidden")));
	void *stack[STACK_DEPTH];
	int depth = backtrace(stack, STACK_DEPTH);
	bool was_inside = false; /* a sanitizer's backtrace comes before our frames */

	for (int i = 0; i < depth; i++) {
		bool inside = (uintptr_t)stack[i] >= (uintptr_t)own_start &&
			      (uintptr_t)stack[i] < (uintptr_t)own_end;

		if (was_inside && !inside)
			return keep_with_caller(stack[i]);
		was_inside = inside;
	}
	return NULL;
}

/* The first backtrace loads the unwinder. */
void av_site_prepare(void)
{
	void *frame;

	backtrace(&frame, 1);
}

static const void *address_of(const void *site)
{
	return is_kept(site) ? av_load(&((const struct kept *)site)->site) : site;
}

uint64_t av_site_hash(const void *site)
{
	const void *stack[STACK_DEPTH];
	uint64_t hash = (uintptr_t)site;

	for (unsigned i = stack_from(address_of(site), stack); i--;)
		hash = (hash ^ hash >> 29 ^ (uintptr_t)stack[i]) * UINT64_C(0xd6e8feb86659fd93);
	return hash;
}

bool av_site_is_in_library(const void *site)
{
	const ElfW(Phdr) *headers = av_pointer(getauxval(AT_PHDR));
	uintptr_t address = (uintptr_t)address_of(site);

	/* PT_PHDR comes before the segments, and gives the address at which they are loaded. */
	for (size_t i = 0, count = getauxval(AT_PHNUM); i < count; i++) {
		if (headers[i].p_type == PT_PHDR)
			address -= (uintptr_t)headers - headers[i].p_vaddr;
		if (headers[i].p_type == PT_LOAD &&
		    address - headers[i].p_vaddr < headers[i].p_memsz)
			return false;
	}
	return site;
}

bool av_site_is_in_middleware(const void *site)
{
	Dl_info object;

	/* A library that has been unloaded since is no longer found. */
	return av_site_is_in_library(site) &&
	       !(dladdr(address_of(site), &object) && strstr(object.dli_fname, "librdmacm"));
}

static bool is_wrapper(const struct av_stack_frame *frame)
{
	const char *name = frame->function + strspn(frame->function, "_");

	if (*frame->file)
		return strstr(frame->file, "infiniband/") || strstr(frame->file, "rdma/rdma_") ||
		       !strncmp(frame->object, "libanyverbs", strlen("libanyverbs"));
	return !strncmp(name, "ibv_", strlen("ibv_"));
}

/*
 * The nearest frames, with the last place saved for the program's own if libraries fill the rest.
 */
static void choose_frames(struct job *job)
{
	struct av_place *place = &job->place;
	bool in_executable = false;
	AV_SCRATCH(struct av_stack_frame, inlined, AV_MAX_INLINED);

	for (unsigned i = 0; i < job->depth; i++) {
		bool in_libraries = !in_executable && place->count < AV_SITE_FRAMES - 1;
		unsigned count = av_symbols_find(job->stack[i], in_libraries, inlined);

		for (const struct av_stack_frame *frame = inlined; frame < inlined + count;
		     frame++) {
			bool near = place->count < AV_SITE_FRAMES - 1;

			if (is_wrapper(frame) || (!near && !frame->in_executable))
				continue;
			if (in_executable && (!near || !frame->in_executable || !*frame->function))
				return;
			place->frames[place->count++] = *frame;
			in_executable |= frame->in_executable;
			if (!strcmp(frame->function, "main"))
				return;
		}
	}
}

static void leave_job(struct job *job)
{
	if (atomic_fetch_sub(&job->owners, 1) == 1)
		free(job);
}

static void run_job(void *argument)
{
	struct job *job = argument;

	choose_frames(job);
	av_release(&job->done, true);
	leave_job(job);
}

static bool await_job(struct job *job)
{
	uint64_t deadline = av_now() + RESOLVE_SECONDS * AV_SECOND;

	for (unsigned round = 0; av_now() < deadline; av_back_off(&round))
		if (av_acquire(&job->done))
			return true;
	return false;
}

/*
 * Reading symbols needs the loader's lock and more stack than a coroutine has. So another thread
 * does it, and if that is stuck behind a lock of ours, the message goes without a place.
 */
void av_site_resolve(const void *site, struct av_place *place)
{
	struct job *job = site ? calloc(1, sizeof(*job)) : NULL;
	const struct kept *pair = is_kept(site) ? site : NULL;

	place->count = 0;
	if (!job)
		return;
	job->depth = stack_from(pair ? av_load(&pair->site) : site, job->stack);
	if (pair && (job->depth < 2 || job->stack[1] != pair->caller)) {
		job->stack[1] = pair->caller;
		job->depth = 2;
	}
	job->owners = 2;
	if (av_start_own_thread("anyverbs-where", run_job, job))
		leave_job(job);
	else if (await_job(job))
		*place = job->place;
	leave_job(job);
}

static void add_frame(struct av_text *text, const struct av_stack_frame *frame)
{
	const char *slash = strrchr(frame->file, '/');

	if (*frame->function)
		av_text_add(text, "%s (", frame->function);
	if (frame->line)
		av_text_add(text, "%s:%u", slash ? slash + 1 : frame->file, frame->line);
	else
		av_text_add(text, "%s+0x%" PRIxPTR, frame->object, frame->offset);
	if (*frame->function)
		av_text_add(text, ")");
}

void av_text_add_place(struct av_text *text, const struct av_place *place)
{
	for (unsigned i = 0; i < place->count; i++) {
		av_text_add(text, "%s", i == 0 ? "" : i == 1 ? ", called from " : ", from ");
		add_frame(text, &place->frames[i]);
	}
}

bool av_text_add_site(struct av_text *text, const void *site)
{
	struct av_place place;

	av_site_resolve(site, &place);
	if (place.count)
		add_frame(text, place.frames);
	return place.count;
}
