// What the executor and the pool's threads share.
#pragma once

#include "arm64/asm.h"
#include "arm64/fields.h"
#include "yield.h"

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

#ifdef __APPLE__
.macro offer_core turns
        mov     w0, #0                          // MACH_PORT_NULL: the scheduler chooses the next thread
        mov     w1, #SWITCH_OPTION_NONE
        mov     w2, #0
        cmp     \turns, #LONG_WAIT_TURNS
        b.lo    8f
        mov     w1, #SWITCH_OPTION_WAIT
        mov     w2, #1                          // milliseconds
8:      bl      IMPORT(thread_switch)
.endm
#else
.macro offer_core turns
        bl      IMPORT(sched_yield)
.endm
#endif

// One turn of a waiting loop. Every 64th offers the core to other threads, in case the awaited one needs it.
// Clobbers whatever a call does.
.macro relax turns
        isb                                     // this pauses for tens of cycles, and `yield` does not pause
        add     \turns, \turns, #1
        tst     \turns, #63
        b.ne    9f
        offer_core \turns
9:
.endm
