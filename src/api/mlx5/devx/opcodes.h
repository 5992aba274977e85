/* The commands of ConnectX firmware that we do not emulate. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Writes the command's name, or returns false if we know of no command with that opcode. */
bool av_devx_name_unemulated(uint32_t opcode, char *name, size_t size);
