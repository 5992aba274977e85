/* Runs the layers' fork handlers in order. */
#include "os/fork.h"

#include <pthread.h>

#include "os/util.h"

uint32_t av_fork_generation;

/* av_on_fork takes no lock, so that a layer may call it while holding what its prepare takes. */
static const struct av_fork_handlers *_Atomic installed[AV_FORK_LAYERS];
static const struct av_fork_handlers *prepared[AV_FORK_LAYERS];
static AV_THREAD_LOCAL bool starting_over;
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;

void av_on_fork(enum av_fork_layer layer, const struct av_fork_handlers *handlers)
{
	av_release(&installed[layer], handlers);
}

static void prepare(void)
{
	pthread_mutex_lock(&forking);
	for (int layer = 0; layer < AV_FORK_LAYERS; layer++) {
		prepared[layer] = av_acquire(&installed[layer]);
		if (prepared[layer] && prepared[layer]->prepare)
			prepared[layer]->prepare();
	}
}

static void resume_parent(void)
{
	for (int layer = AV_FORK_LAYERS - 1; layer >= 0; layer--)
		if (prepared[layer] && prepared[layer]->parent)
			prepared[layer]->parent();
	pthread_mutex_unlock(&forking);
}

static void forget_layers(bool forked)
{
	av_fork_generation++;
	for (int layer = AV_FORK_LAYERS - 1; layer >= 0; layer--) {
		const struct av_fork_handlers *handlers = av_acquire(&installed[layer]);

		/* Another thread may have started a layer since prepare. */
		if (!handlers || !handlers->child || (handlers->prepare && !prepared[layer]))
			continue;
		/* Without a fork, our threads and our mappings are still there. */
		if (forked || layer < AV_FORK_THREADS)
			handlers->child();
		else if (handlers->parent)
			handlers->parent();
	}
	pthread_mutex_unlock(&forking);
}

static void resume_child(void)
{
	forget_layers(true);
}

void av_start_over(void)
{
	starting_over = true;
	prepare();
	forget_layers(false);
	starting_over = false;
}

bool av_is_starting_over(void)
{
	return starting_over;
}

/*
 * Registered first, so that our prepare runs after the program's, which may still use the device.
 */
__attribute__((constructor, no_sanitize("address", "thread", "undefined"))) void
av_fork_register(void)
{
	/* Volatile, because pthread_atfork comes back here although its header promises not to. */
	static volatile bool registered;

	if (registered)
		return;
	registered = true;
	pthread_atfork(prepare, resume_parent, resume_child);
}
