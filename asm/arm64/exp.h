// exp of 16 floats, by the method of constants.h.
#pragma once

#include "arm64/asm.h"
#include "constants.h"

table   .req x17                        // `constants`
lowest  .req v29
log2e   .req v30
ln2     .req v31

.macro prepare_exp
        address_of table, constants
        ldr     q29, [table, #EXP_LOWEST]
        ldr     q30, [table, #EXP_LOG2E]
        ldr     q31, [table, #EXP_LN2]
.endm

// Apply `op` to four vectors in turn. It gets the vector's register, three scratch registers and one that
// exp16 leaves alone, then `rest`. Taking each stage across all four keeps an in-order core busy.
.macro each_vector op, rest:vararg
        \op     0, 4, 16, 20, 24, \rest
        \op     1, 5, 17, 21, 25, \rest
        \op     2, 6, 18, 22, 26, \rest
        \op     3, 7, 19, 23, 27, \rest
.endm

// fmla overwrites its addend, so each addend is loaded afresh: a load is free here, and a move is not.
.macro exp_round x, t, p, q, unused:vararg
        ldr     q\t, [table, #EXP_ROUNDER]
        ldr     q\p, [table, #EXP_ROUNDER]
        fmax    v\x\().4s, v\x\().4s, lowest.4s
        fmla    v\t\().4s, v\x\().4s, log2e.4s
.endm

.macro exp_reduce x, t, p, q, unused:vararg
        fsub    v\q\().4s, v\t\().4s, v\p\().4s         // n
        ldr     q\p, [table, #EXP_5]
        shl     v\t\().4s, v\t\().4s, #23               // 2^(n - 35)
        fmls    v\x\().4s, v\q\().4s, ln2.4s            // r
.endm

// The steps of Horner's form alternate between registers p and q, each reading the one that the last wrote.
.macro exp_to_q x, t, p, q, kept, coefficient
        ldr     q\q, [table, #\coefficient]
        fmla    v\q\().4s, v\p\().4s, v\x\().4s
.endm

.macro exp_to_p x, t, p, q, kept, coefficient
        exp_to_q \x, \t, \q, \p, \kept, \coefficient
.endm

.macro exp_scale x, t, p, q, unused:vararg
        fmul    v\x\().4s, v\q\().4s, v\t\().4s
.endm

// v0-v3 = exp(v0-v3), after prepare_exp. Clobbers v4-v7 and v16-v23.
.macro exp16
        each_vector exp_round
        each_vector exp_reduce
        each_vector exp_to_q, EXP_4
        each_vector exp_to_p, EXP_3
        each_vector exp_to_q, EXP_2
        each_vector exp_to_p, EXP_1
        each_vector exp_to_q, EXP_0
        each_vector exp_scale
.endm
