/*
 * A treap ordered by start and end, whose priorities are hashes of both. Programs post one buffer
 * many times, so of equal ranges only the oldest is in the tree, and the rest queue behind it.
 */
#include "os/interval.h"

static uint64_t priority(const struct av_interval *node)
{
	uint64_t bits = (node->start ^ node->end << 32) * UINT64_C(0x9e3779b97f4a7c15);

	return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static int side_of(const struct av_interval *node, const struct av_interval *parent)
{
	return node->start == parent->start ? node->end > parent->end : node->start > parent->start;
}

static struct av_interval *next_twin(const struct av_interval *node)
{
	return av_container(node->twins.next, struct av_interval, twins);
}

static void refresh(struct av_interval *node)
{
	node->highest_end = node->end;
	for (int side = 0; side < 2; side++)
		if (node->child[side])
			node->highest_end =
				AV_MAX(node->highest_end, node->child[side]->highest_end);
}

static void raise_child(struct av_interval **root, int side)
{
	struct av_interval *parent = *root, *child = parent->child[side];

	parent->child[side] = child->child[!side];
	child->child[!side] = parent;
	*root = child;
	refresh(parent);
	refresh(child);
}

void av_interval_insert(struct av_interval **root, struct av_interval *interval)
{
	if (!*root) {
		interval->child[0] = interval->child[1] = NULL;
		interval->highest_end = interval->end;
		interval->in_tree = true;
		av_list_init(&interval->twins);
		*root = interval;
		return;
	}
	if (interval->start == (*root)->start && interval->end == (*root)->end) {
		interval->in_tree = false;
		av_list_append(&(*root)->twins, &interval->twins);
		return;
	}
	int side = side_of(interval, *root);

	(*root)->highest_end = AV_MAX((*root)->highest_end, interval->end);
	av_interval_insert(&(*root)->child[side], interval);
	if ((*root)->child[side] == interval && priority(interval) > priority(*root))
		raise_child(root, side);
}

static void remove_node(struct av_interval **root, struct av_interval *interval)
{
	if (*root == interval) {
		struct av_interval *left = interval->child[0], *right = interval->child[1];

		if (!left || !right) {
			*root = left ? left : right;
			return;
		}
		raise_child(root, priority(right) > priority(left));
	}
	remove_node(&(*root)->child[side_of(interval, *root)], interval);
	refresh(*root);
}

static void replace_node(struct av_interval **root, const struct av_interval *node,
			 struct av_interval *twin)
{
	while (*root != node)
		root = &(*root)->child[side_of(node, *root)];
	twin->child[0] = node->child[0];
	twin->child[1] = node->child[1];
	twin->highest_end = node->highest_end;
	twin->in_tree = true;
	*root = twin;
}

void av_interval_remove(struct av_interval **root, struct av_interval *interval)
{
	if (next_twin(interval) == interval)
		remove_node(root, interval);
	else if (interval->in_tree)
		replace_node(root, interval, next_twin(interval));
	av_list_remove(&interval->twins);
}

struct av_interval *av_interval_find(struct av_interval *root, uint64_t start, uint64_t end,
				     bool (*accept)(struct av_interval *interval, void *argument),
				     void *argument)
{
	for (; root && root->highest_end > start; root = root->child[1]) {
		struct av_interval *found =
			av_interval_find(root->child[0], start, end, accept, argument);

		if (found || root->start >= end)
			return found;
		if (root->end <= start)
			continue;
		found = root;
		do {
			if (!accept || accept(found, argument))
				return found;
			found = next_twin(found);
		} while (found != root);
	}
	return NULL;
}
