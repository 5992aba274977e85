/* The subnet administrator, which answers queries at the subnet manager's LID. */
#pragma once

#include "subnet/nodes.h"

/* The response, for the caller to free. A table comes whole. NULL when memory is short. */
uint8_t *av_sa_answer(const uint8_t *request, size_t *length);
