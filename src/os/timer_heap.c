/* The pairing heap. A node's `before` is its left sibling, or its parent if it has none. */
#include "os/timer_heap.h"

#include "os/util.h"

static struct av_timer *meld(struct av_timer *one, struct av_timer *other)
{
	if (!one || !other)
		return one ? one : other;

	bool one_first = av_load(&one->deadline) <= av_load(&other->deadline);
	struct av_timer *parent = one_first ? one : other;
	struct av_timer *child = one_first ? other : one;

	child->before = parent;
	child->sibling = parent->child;
	if (child->sibling)
		child->sibling->before = child;
	parent->child = child;
	return parent;
}

static struct av_timer *take_first(struct av_timer **list)
{
	struct av_timer *first = *list;

	if (first) {
		*list = first->sibling;
		first->sibling = first->before = NULL;
	}
	return first;
}

static struct av_timer *meld_siblings(struct av_timer *siblings)
{
	struct av_timer *pairs = NULL;
	struct av_timer *root = NULL;

	while (siblings) {
		struct av_timer *left = take_first(&siblings);
		struct av_timer *pair = meld(left, take_first(&siblings));

		pair->sibling = pairs;
		pairs = pair;
	}
	while (pairs)
		root = meld(root, take_first(&pairs));
	return root;
}

void av_heap_insert(struct av_timer **root, struct av_timer *timer)
{
	timer->child = timer->sibling = timer->before = NULL;
	*root = meld(*root, timer);
}

void av_heap_remove(struct av_timer **root, struct av_timer *timer)
{
	if (timer == *root)
		*root = NULL;
	else if (timer->before->child == timer)
		timer->before->child = timer->sibling;
	else
		timer->before->sibling = timer->sibling;
	if (timer->sibling)
		timer->sibling->before = timer->before;
	*root = meld(*root, meld_siblings(timer->child));
}
