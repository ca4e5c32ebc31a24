// The parts of a softmax over one row, for attention, the head and the sampler.
//
// Each takes the row in x0 and its length, at least 1, in x1. The row has 16 spare floats after it.
// They preserve x0-x14, so that their callers need save little, and clobber x15-x17, v0-v7 and v16-v31.
#include "arm64/exp.h"
#include "arm64/lanes.h"

values  .req x0
count   .req x1
cursor  .req x15
left    .req x16

// v28 = the largest value, in every lane. Fills the spare floats with -infinity, which the others rely on.
function row_maximum
        address_of table, constants
        load16  4, 5, 6, 7, table, MINUS_INFINITY
        add     cursor, values, count, lsl #2
        store16 4, 5, 6, 7, cursor
        mov     cursor, values
        mov     left, count
1:      load16  0, 1, 2, 3, cursor
        add     cursor, cursor, #64
        fmax    v4.4s, v4.4s, v0.4s
        fmax    v5.4s, v5.4s, v1.4s
        fmax    v6.4s, v6.4s, v2.4s
        fmax    v7.4s, v7.4s, v3.4s
        subs    left, left, #16
        b.gt    1b
        fmax    v4.4s, v4.4s, v5.4s
        fmax    v6.4s, v6.4s, v7.4s
        fmax    v4.4s, v4.4s, v6.4s
        fmaxv   s4, v4.4s
        dup     v28.4s, v4.s[0]
        ret
endfunc

// x15 = the lowest index of a value equal to v28, or 0 if there is none, as with a NaN. Preserves v28.
function row_find
        mov     cursor, #0
1:      add     x17, values, cursor, lsl #2
        load16  0, 1, 2, 3, x17
    .irp vector, v0.4s, v1.4s, v2.4s, v3.4s
        fcmeq   \vector, \vector, v28.4s
    .endr
        lane_bits x17
        cbnz    x17, 2f
        add     cursor, cursor, #16
        cmp     cursor, count
        b.lo    1b
        mov     cursor, #0
        ret
2:      rbit    x17, x17
        clz     x17, x17
        add     cursor, cursor, x17, lsr #2
        ret
endfunc

.macro shift_and_scale x, unused:vararg
        fsub    v\x\().4s, v\x\().4s, v28.4s
        fmul    v\x\().4s, v\x\().4s, v8.s[0]
.endm

.macro add_to_total x, t, p, q, total, unused:vararg
        fadd    v\total\().4s, v\total\().4s, v\x\().4s
.endm

// Replace each value with exp((value - v28) * s8), after row_maximum. s0 = their sum. s8 is positive.
function row_exponentials
        prepare_exp
        zero16  24, 25, 26, 27
        mov     cursor, values
        mov     left, count
1:      load16  0, 1, 2, 3, cursor
        each_vector shift_and_scale
        exp16
        store16 0, 1, 2, 3, cursor
        each_vector add_to_total
        add     cursor, cursor, #64
        subs    left, left, #16
        b.gt    1b
        fold16  24, 25, 26, 27
        ret
endfunc
