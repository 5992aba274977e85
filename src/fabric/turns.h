/* Threads that poll on the same CPU take turns, so that none spins away the others' time. */
#pragma once

/* After joining the fabric, and again after fork. Without it nobody gives way. */
void av_turns_start(void);
/* Call after a poll that found nothing, with no lock held. */
void av_give_way(void);
