// What the executor and the pool's threads share.
#pragma once

#include "arm64/asm.h"
#include "arm64/fields.h"

pool    .req x19
worker  .req x20

// The address of the limit that applies to this worker. Clobbers `spare`.
.macro find_limit result, spare
        assert_adjacent Pool_limit, Pool_background_limit
        ldr     \spare, [worker, #Worker_background]
        add     \result, pool, #Pool_limit
        add     \result, \result, \spare, lsl #3
.endm

.macro read_clock reg
        mrs     \reg, cntvct_el0
.endm

// One turn of a waiting loop. Every 64th gives the core away, in case the awaited thread needs it.
// Clobbers whatever a call does.
.macro relax turns
        isb                                     // a pause of some tens of cycles; `yield` is none at all
        add     \turns, \turns, #1
        tst     \turns, #63
        b.ne    9f
        bl      IMPORT(sched_yield)
9:
.endm
