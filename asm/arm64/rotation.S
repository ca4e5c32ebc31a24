// The rotation that comes before every rounding to int8. It spreads a few large channels over many.
//
// rotate_row, for the row x at `in` and the Convert at `args`:
//   scratch = H((x - centre) * smooth), where H is the Walsh-Hadamard transform of each 64 channels, with no
//             normalisation: butterflies (a + b, a - b) at distances 1, 2, 4, 8, 16 and 32, in that order
//   limit   = max(|scratch|, 2^-64), which is a NaN if any of it is
// It sets `factor` to 127 / limit and `row_scale` to limit / 127, and `rotated` and `left` for round16.
// It moves `in` past the row, and clobbers x9, x10, v0-v5 and v16-v31.
#include "arm64/rotation.h"

centre  .req x9
smooth  .req x10

// A block of 64 channels lives in v16-v31. v4 and v5 hold the signs, and v6 and v7 the largest magnitudes.

// Centre and smooth four channels, and take them through the two stages that lie within a register.
.macro first_stages x
        ldr     q\x, [in], #16
        ldr     q0, [centre], #16
        ldr     q1, [smooth], #16
        fsub    v\x\().4s, v\x\().4s, v0.4s
        fmul    v\x\().4s, v\x\().4s, v1.4s
        rev64   v2.4s, v\x\().4s
        fmla    v2.4s, v\x\().4s, v4.4s
        ext     v\x\().16b, v2.16b, v2.16b, #8
        fmla    v\x\().4s, v2.4s, v5.4s
.endm

// Two stages between registers: a with b and c with d, and then a with c and b with d.
.macro two_stages a, b, c, d
        fadd    v0.4s, v\a\().4s, v\b\().4s
        fsub    v1.4s, v\a\().4s, v\b\().4s
        fadd    v2.4s, v\c\().4s, v\d\().4s
        fsub    v3.4s, v\c\().4s, v\d\().4s
        fadd    v\a\().4s, v0.4s, v2.4s
        fadd    v\b\().4s, v1.4s, v3.4s
        fsub    v\c\().4s, v0.4s, v2.4s
        fsub    v\d\().4s, v1.4s, v3.4s
.endm

.macro keep first, second
        stp     q\first, q\second, [rotated], #32
        fabs    v0.4s, v\first\().4s
        fabs    v1.4s, v\second\().4s
        fmax    v6.4s, v6.4s, v0.4s
        fmax    v7.4s, v7.4s, v1.4s
.endm

function rotate_row
        load_fields centre, smooth, args, Convert_centre, Convert_smooth
        ldr     left, [args, #Convert_channels]
        mov     rotated, scratch
        address_of table, constants
        ldr     q4, [table, #SIGNS_1]
        ldr     q5, [table, #SIGNS_2]
        ldr     q6, [table, #INT8_FLOOR]
        mov     v7.16b, v6.16b
L(block):
    .irp x, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
        first_stages \x
    .endr
        two_stages 16, 17, 18, 19
        two_stages 20, 21, 22, 23
        two_stages 24, 25, 26, 27
        two_stages 28, 29, 30, 31
        two_stages 16, 20, 24, 28
        two_stages 17, 21, 25, 29
        two_stages 18, 22, 26, 30
        two_stages 19, 23, 27, 31
        keep    16, 17
        keep    18, 19
        keep    20, 21
        keep    22, 23
        keep    24, 25
        keep    26, 27
        keep    28, 29
        keep    30, 31
        subs    left, left, #64
        b.ne    L(block)

        find_scale
        mov     rotated, scratch
        ldr     left, [args, #Convert_channels]
        ret
endfunc
