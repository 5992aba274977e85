/* Each worker has one SRQ and one CQ for all its life, which the messages of all its peers share.
 */
#pragma once

#include "soak/session.h"

void open_inbox(void);
void *keep_reading_inbox(void *unused);

void forget_used_receives(void);
bool every_receive_was_used(void);
