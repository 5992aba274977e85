/* Runs the layers' fork handlers in order. */
#include "os/fork.h"

#include <pthread.h>

#include "os/util.h"

uint32_t av_fork_generation;

/* av_on_fork takes no lock, so that a layer may call it while holding what its prepare takes. */
static const struct av_fork_handlers *_Atomic installed[AV_FORK_LAYERS];
static const struct av_fork_handlers *prepared[AV_FORK_LAYERS];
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

static void resume_child(void)
{
	av_fork_generation++;
	for (int layer = AV_FORK_LAYERS - 1; layer >= 0; layer--)
		if (prepared[layer] && prepared[layer]->child)
			prepared[layer]->child();
	pthread_mutex_unlock(&forking);
}

void av_start_over(void)
{
	prepare();
	resume_child();
}

/* Registered early, so that our prepare runs after the program's, which may still use the device.
 */
__attribute__((constructor)) static void install(void)
{
	pthread_atfork(prepare, resume_parent, resume_child);
}
