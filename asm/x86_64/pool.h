// What the executor and the pool's threads share.
#pragma once

#include "x86_64/asm.h"
#include "structs.h"
#include "yield.h"

#define pool   rbx
#define worker rbp

#define DEFAULT_MXCSR 0x1f80            // round to nearest, keep denormals, and trap nothing

// rax = the time-stamp counter. Clobbers rdx.
.macro read_clock
        rdtsc
        shl     rdx, 32
        or      rax, rdx
.endm

// Set the mode that the kernels assume. Clobbers the four bytes at rsp.
.macro default_float_mode
        mov     dword ptr [rsp], DEFAULT_MXCSR
        ldmxcsr [rsp]
.endm

#ifdef __APPLE__
.macro offer_core turns
        xor     edi, edi                        // MACH_PORT_NULL: the scheduler chooses the next thread
        mov     esi, SWITCH_OPTION_NONE
        xor     edx, edx
        cmp     \turns, LONG_WAIT_TURNS
        jb      8f
        mov     esi, SWITCH_OPTION_WAIT
        mov     edx, 1                          // milliseconds
8:      call    IMPORT(thread_switch)
.endm
#else
.macro offer_core turns
        call    IMPORT(sched_yield)
.endm
#endif

// One turn of a waiting loop. Every 64th gives the core away, in case the awaited thread needs it.
// Clobbers whatever a call does.
.macro relax turns
        pause
        inc     \turns
        test    \turns, 63
        jnz     9f
        offer_core \turns
9:
.endm
