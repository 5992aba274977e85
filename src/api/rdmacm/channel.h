/* Event channels, and the handles by which commands name ids and groups. Under av_cm_lock. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <sys/stat.h>

#include "cm/cm.h"

struct av_ucm_channel {
	ino_t inode;
	int signal_fd;    /* the writing end of its pipe; -1 once the program has closed it */
	unsigned signals; /* bytes in the pipe */
	unsigned users;   /* commands in progress */
	unsigned sleepers;
	sem_t wake_up;
	pthread_t reader;
	bool reader_away; /* it took an event by a blocking call, and has not asked again */
	struct av_list events, objects, node;
};

/* An id, or a multicast group that an id has joined. */
struct av_ucm_object {
	uint32_t handle;
	uint64_t uid; /* the program's name for it; 0 until a request is accepted */
	uint32_t events_reported;
	struct av_cm_id *id;          /* NULL for a group */
	struct av_ucm_object *joiner; /* NULL for an id */
	struct av_ucm_channel *channel;
	unsigned backlog, unread_requests;
	struct av_list events, groups; /* of an id */
	struct av_list node;           /* in its channel's objects, or its joiner's groups */
};

/* Empty, and without a descriptor. NULL when memory is short. */
struct av_ucm_channel *av_ucm_channel_make(void);
/* Whether the descriptor is, still, an end of that channel's pipe. */
bool av_ucm_is_end_of(int fd, ino_t inode);
/* NULL if it is not a channel of this process. */
struct av_ucm_channel *av_ucm_channel_find(const struct stat *status);
void av_ucm_channel_put(struct av_ucm_channel *channel);
/* After a destroy. It may drop the lock for a moment. */
void av_ucm_channel_await_reader(struct av_ucm_channel *channel);
/* Destroys what is left on the channels that the program has closed. */
void av_ucm_reap_channels(void);
/* Makes the descriptor readable, or not, as the queue demands. Only the program has the reading
 * end, fd, which is -1 if it may be closed. */
void av_ucm_channel_signal(struct av_ucm_channel *channel);
void av_ucm_channel_settle(struct av_ucm_channel *channel, int fd);

/* A group if joiner is given. NULL when memory is short. */
struct av_ucm_object *av_ucm_object_create(struct av_ucm_channel *channel,
					   struct av_ucm_object *joiner, uint64_t uid);
struct av_ucm_object *av_ucm_object_find(uint32_t handle);
/* Every handle lies below it. */
uint32_t av_ucm_handle_limit(void);
/* Takes its unread events with it, and the requests among them. */
void av_ucm_object_destroy(struct av_ucm_object *object);
void av_ucm_object_move(struct av_ucm_object *object, struct av_ucm_channel *channel);
void av_ucm_forget_objects(void);
/* Tells each id that is bound to the device, and closes it. It takes av_cm_lock itself. */
void av_ucm_device_removed(const struct av_device *device);

extern const struct av_cm_client av_ucm_client;
bool av_ucm_queue_event(struct av_ucm_object *object, const struct av_cm_event *event,
			struct av_ucm_object *request);
/* An event that the program has written for itself. */
bool av_ucm_queue_own_event(struct av_ucm_object *id, uint32_t type, uint32_t status,
			    uint64_t argument);
/* False if none is waiting. */
bool av_ucm_take_event(struct av_ucm_channel *channel, struct rdma_ucm_event_resp *response);
