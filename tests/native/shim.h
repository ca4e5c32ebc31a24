// The ABI shim, which each instruction set's folder implements.
//
// uint64_t gpt2asm_checked_call(void *function, uint64_t arguments[6], uint64_t odd_mode)
//   Calls the function with known values in the callee-saved registers and junk in all the others, and
//   leaves its result in arguments[0]. With `odd_mode`, the function is entered while the CPU rounds toward
//   zero and flushes denormals. Returns the flags below for what it failed to preserve, and repairs that.
//   It keeps the stack pointer in a static word, so only one thread may use it at a time.
//
// gpt2asm_offenders is a table of (function, flag), ended by a null. Each function breaks one rule.
#pragma once

#define SPOILT_GENERAL 1
#define SPOILT_VECTOR  2
#define SPOILT_STACK   4
#define SPOILT_CONTROL 8

#define PLANTED 0x5a5a5a5a5a5a5a00      // plus a number for each register
#define JUNK    0x7ff8dead7fc0beef      // no address, and a NaN as a double or as floats

// Add a function of one instruction to the table of offenders.
.macro offender flag, instruction:vararg
#ifdef __APPLE__
        .pushsection __TEXT, __text
#else
        .pushsection .text
#endif
.Loffender\@:
        landing_pad
        \instruction
        ret
        .popsection
        .quad   .Loffender\@, \flag
.endm
