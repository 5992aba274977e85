/* Mappings of a peer's windows. */
#pragma once

/* In a forked child, which keeps the memory but not the windows. */
void forget_mappings(void);
