// The conversions that come before a low-precision matmul. All are Armv8.0, and take Convert arguments.
//
// gpt2asm_to_half_neon      rounds each row of the block to fp16; what is too large becomes infinity
// gpt2asm_round_half_neon   does the same, and stores the results as floats
//
// gpt2asm_quantise_neon, for each row x of the block:
//   t     = H((x - centre) * smooth), where H is the Walsh-Hadamard transform of each 64 channels, with no
//           normalisation: butterflies (a + b, a - b) at distances 1, 2, 4, 8, 16 and 32, in that order
//   limit = max(|t|, 2^-64), which is a NaN if any t is
//   out   = round_to_even(t * (127 / limit)) as bytes, and then the row's scale, limit / 127
// It keeps t in the scratch.
//
// gpt2asm_quantise_pairs_neon does the same, in the pairs of rows that tiles_int8_i8mm.S reads.
#include "arm64/kernel.h"
#include "constants.h"

in      .req x6
out     .req x7
left    .req x8                         // channels
centre  .req x9
smooth  .req x10
rotated .req x11
table   .req x12

// Set `in`, `out` and `left` for the current row. If `from` is given, `out` points at that row instead.
.macro find_row from=row
        load_fields out, x13, args, Convert_out, Convert_out_stride
        madd    out, \from, x13, out
        load_fields in, x13, args, Convert_input, Convert_input_stride
        madd    in, row, x13, in
        ldr     left, [args, #Convert_channels]
.endm

.macro next_row label
        add     row, row, #1
        subs    rows, rows, #1
        b.ne    \label
.endm

.macro half_kernel name, widen
function \name, export=1
1:      find_row
2:      ldp     q0, q1, [in], #32
        fcvtn   v2.4h, v0.4s
        fcvtn2  v2.8h, v1.4s
    .if \widen
        fcvtl   v0.4s, v2.4h
        fcvtl2  v1.4s, v2.8h
        stp     q0, q1, [out], #32
    .else
        str     q2, [out], #16
    .endif
        subs    left, left, #8
        b.ne    2b
        next_row 1b
        ret
endfunc
.endm

        half_kernel to_half_neon, 0
        half_kernel round_half_neon, 1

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

// Rotate the row at `in` into the scratch. s6 = 127 / limit, and s7 = the row's scale. Sets `left` again.
function rotate_row
        load_fields centre, smooth, args, Convert_centre, Convert_smooth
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

        fmax    v6.4s, v6.4s, v7.4s
        fmaxv   s0, v6.4s
        ldr     s1, [table, #INT8_LIMIT]
        fdiv    s6, s1, s0
        fdiv    s7, s0, s1
        mov     rotated, scratch
        ldr     left, [args, #Convert_channels]
        ret
endfunc

// v0 = the next 16 rotated values as bytes. Sets the flags for the loop.
.macro round16
        load16  0, 1, 2, 3, rotated
        add     rotated, rotated, #64
    .irp vector, v0.4s, v1.4s, v2.4s, v3.4s
        fmul    \vector, \vector, v6.s[0]
        fcvtns  \vector, \vector
    .endr
        uzp1    v0.8h, v0.8h, v1.8h
        uzp1    v2.8h, v2.8h, v3.8h
        uzp1    v0.16b, v0.16b, v2.16b
        subs    left, left, #16
.endm

function quantise_neon, export=1
        prologue
1:      find_row
        bl      rotate_row
2:      round16
        str     q0, [out], #16
        b.ne    2b
        str     s7, [out]
        next_row 1b
        epilogue
endfunc

function quantise_pairs_neon, export=1
        prologue
1:      and     x14, row, #-2
        find_row x14
        bl      rotate_row
        and     x14, row, #1                    // which of its pair this row is
        add     x15, out, x14, lsl #3
        add     out, out, left, lsl #1
        str     s7, [out, x14, lsl #2]
        mov     x13, #16
2:      round16
        st1     {v0.d}[0], [x15], x13
        st1     {v0.d}[1], [x15], x13
        b.ne    2b
        next_row 1b
        epilogue
endfunc
