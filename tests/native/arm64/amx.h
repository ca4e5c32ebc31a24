// A model of Apple's AMX for arm64 Linux. amx.c executes instructions, and amx_trap.c leads the real words
// to it. tests/amx/model.py is its interface.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HIDDEN __attribute__((visibility("hidden")))

enum { LDX, LDY, STX, STY, LDZ, STZ, FMA32 = 12, FMA16 = 15, POWER = 17, OPS = 32 };
enum { SIGILL = 4 };

static inline bool is_amx(uint32_t word) { return (word & ~0x3ffu) == 0x00201000; }

// Execute one word on this thread's unit. It leaves the floating-point control and status as they were.
HIDDEN void amx_step(uint32_t word, uint64_t operand);

// Whether a violation ends the process, as it must where no test can ask for it.
HIDDEN extern bool amx_violations_are_fatal;

void amx_model_inject(long kind, long op, long after);
