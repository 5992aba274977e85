/* What adoption may cost the program: its limit on mappings, and its time. */
#pragma once

#include "os/util.h"

void av_budget_start(void);

/* Mappings of peers' pages. These two need no lock. */
bool av_budget_take_view(void);
void av_budget_return_view(void);

/* The rest runs under the registry's lock. */

/* The last quarter is a reserve, for ranges that turn out to carry traffic. */
bool av_budget_allows_extent(bool from_reserve);

/*
 * Whether to adopt at registration. Not while the program registers region after region, or while
 * those of about this size come and go: many of them would never repay it.
 */
bool av_budget_allows_time(uint64_t bytes);
void av_budget_charge_registration(uint64_t cost);
void av_budget_charge_lifetime(uint64_t bytes, uint64_t cost, uint64_t lifetime);

bool av_budget_allows_hold(void);
void av_budget_charge_hold(uint64_t cost);
