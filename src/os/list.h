/*
 * An intrusive circular list. A node that is in no list is all zero.
 *
 * A forked child sees each other thread stopped between two instructions. The fences keep the chain
 * of `next` whole at every such point, so the child may walk a list whose lock was held.
 */
#pragma once

#include "os/util.h"

struct av_list {
	struct av_list *next, *prev;
};

#define AV_LIST_INIT(name)       \
	{                        \
		&(name), &(name) \
	}

/* The body may remove the current node. */
#define av_list_each(node, head)                                                                 \
	for (struct av_list *node = (head)->next, *node##_next = (node)->next; (node) != (head); \
	     (node) = node##_next, node##_next = (node)->next)

static inline void av_list_init(struct av_list *head)
{
	head->next = head->prev = head;
}

static inline bool av_list_empty(const struct av_list *head)
{
	return head->next == head;
}

static inline bool av_list_linked(const struct av_list *node)
{
	return node->next != NULL;
}

static inline void av_list_append(struct av_list *head, struct av_list *node)
{
	node->prev = head->prev;
	node->next = head;
	atomic_signal_fence(memory_order_release);
	head->prev->next = node;
	head->prev = node;
}

/* Empties a list by `next` alone, so a forked child may do it. */
static inline void av_list_abandon(struct av_list *head)
{
	av_list_each(node, head)
		node->next = node->prev = NULL;
	av_list_init(head);
}

static inline void av_list_remove(struct av_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	atomic_signal_fence(memory_order_release);
	node->next = node->prev = NULL;
}
