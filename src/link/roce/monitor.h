/* Makes the port follow its interface: the carrier, the MTU and the addresses. */
#pragma once

/* Returns 0, or an errno after one line on stderr. */
int av_monitor_start(void);
void av_monitor_forget(void);
