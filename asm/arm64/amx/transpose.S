// The conversions that come before a float matmul on AMX or SME2, which takes one k of 32 rows at a time.
//
// Kernels gpt2asm_transpose_f32_amx and gpt2asm_transpose_f16_amx, with Convert arguments.
//   out[r / 32][k][r % 32] = input[r][k], as floats or rounded to halves, for the block's rows and columns.
//   A band of 32 rows begins at its first row's place in `out`. `row` is a multiple of 32, and `rows` is at
//   most 32; `columns` is a multiple of 4. The last row is repeated up to a multiple of 4.
#include "arm64/kernel.h"

band    .req x6                         // where the next four rows begin, at the block's first column
in      .req x7
stride  .req x8
out     .req x9
left    .req x10                        // columns
in0     .req x11
in1     .req x12
in2     .req x13
in3     .req x14

.macro next_row this, previous, index
        add     \this, \previous, stride
        cmp     rows, #\index
        csel    \this, \this, \previous, hi
.endm

.macro put_four n, bytes
    .if \bytes == 4
        str     q\n, [out], #128
    .else
        fcvtn   v\n\().4h, v\n\().4s
        str     d\n, [out], #64
    .endif
.endm

.macro transpose name, bytes
function \name, export=1
        load_fields band, stride, args, Convert_out, Convert_out_stride
        madd    band, row, stride, band
        mov     x15, #32*\bytes
        madd    band, column, x15, band
        load_fields in, stride, args, Convert_input, Convert_input_stride
        madd    in, row, stride, in
        add     in, in, column, lsl #2
1:      mov     in0, in
        next_row in1, in0, 1
        next_row in2, in1, 2
        next_row in3, in2, 3
        mov     out, band
        mov     left, columns
2:      ldr     q0, [in0], #16
        ldr     q1, [in1], #16
        ldr     q2, [in2], #16
        ldr     q3, [in3], #16
        trn1    v4.4s, v0.4s, v1.4s
        trn2    v5.4s, v0.4s, v1.4s
        trn1    v6.4s, v2.4s, v3.4s
        trn2    v7.4s, v2.4s, v3.4s
        trn1    v0.2d, v4.2d, v6.2d
        trn1    v1.2d, v5.2d, v7.2d
        trn2    v2.2d, v4.2d, v6.2d
        trn2    v3.2d, v5.2d, v7.2d
    .irp n, 0, 1, 2, 3
        put_four \n, \bytes
    .endr
        subs    left, left, #4
        b.ne    2b
        add     in, in, stride, lsl #2
        add     band, band, #4*\bytes
        subs    rows, rows, #4
        b.gt    1b
        ret
endfunc
.endm

        transpose transpose_f32_amx, 4
        transpose transpose_f16_amx, 2
