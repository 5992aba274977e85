/* What adoption may cost the program: its limit on mappings, and its time. */
#pragma once

#include "os/util.h"

void av_budget_start(void);

/* Mappings of peers' pages. These two need no lock. */
bool av_budget_take_view(void);
void av_budget_return_view(void);

/* The rest runs under the lock of memory/region/registry.h. */

bool av_budget_allows_extent(void);
void av_budget_count_remnant(void);

/* False while regions of about this size have been coming and going too fast to repay adoption. */
bool av_budget_allows_time(uint64_t bytes);
void av_budget_charge_release(uint64_t bytes, uint64_t release_time, uint64_t lifetime);
