/* A treap ordered by start, whose priorities are hashes of the nodes' addresses. */
#include "insight/interval.h"

static uint64_t priority(const struct av_interval *node)
{
	uint64_t bits = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);

	return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static int side_of(const struct av_interval *node, const struct av_interval *parent)
{
	return node->start == parent->start ? (uintptr_t)node > (uintptr_t)parent
					    : node->start > parent->start;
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
		*root = interval;
		return;
	}
	int side = side_of(interval, *root);

	(*root)->highest_end = AV_MAX((*root)->highest_end, interval->end);
	av_interval_insert(&(*root)->child[side], interval);
	if ((*root)->child[side] == interval && priority(interval) > priority(*root))
		raise_child(root, side);
}

void av_interval_remove(struct av_interval **root, struct av_interval *interval)
{
	if (*root == interval) {
		struct av_interval *left = interval->child[0], *right = interval->child[1];

		if (!left || !right) {
			*root = left ? left : right;
			return;
		}
		raise_child(root, priority(right) > priority(left));
	}
	av_interval_remove(&(*root)->child[side_of(interval, *root)], interval);
	refresh(*root);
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
		if (root->end > start && (!accept || accept(root, argument)))
			return root;
	}
	return NULL;
}
