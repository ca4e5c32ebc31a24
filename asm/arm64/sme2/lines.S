// The parts of the SME2 matmuls that run on NEON. They take block.h's registers, and clobber x11-x17 and v0-v23.
//
// dequantise_block turns the int32 sums in the scratch into floats, by the formula of arm64/int8.h. Streaming mode
// has slow vector arithmetic, and this way the unit is free for another thread meanwhile.
//
// stand_in_f32_neon and stand_in_int8_dot_neon leave the same sums as the unit does, for a thread that may not use
// it. That is rare, so they are short and not fast.
#include "arm64/sme2/block.h"

        .arch   armv8.2-a+dotprod

this_row    .req x11
this_column .req x12
input       .req x13                    // the row's first word
panel       .req x14
out         .req x15
start       .req x16                    // the 16 biases
left        .req x17                    // bytes of the panel

// Define a function that runs `body` on each line of the block: 16 columns of one row.
.macro for_each_line name, body
function \name
        mov     this_row, #0
1:      mov     this_column, #0
2:      lsr     input, this_row, #5
        madd    input, input, band_stride, first_band
        and     left, this_row, #31
        add     input, input, left, lsl #2
        lsr     panel, this_column, #4
        madd    panel, panel, panel_stride, weights
        madd    out, this_row, sum_stride, scratch
        add     out, out, this_column, lsl #2
        add     start, bias, this_column, lsl #2
        \body
        store16 0, 1, 2, 3, out
        add     this_column, this_column, #16
        cmp     this_column, columns
        b.lo    2b
        add     this_row, this_row, #1
        cmp     this_row, rows
        b.lo    1b
        ret
endfunc
.endm

.macro each_four op
        \op     0, 4, 16
        \op     1, 5, 17
        \op     2, 6, 18
        \op     3, 7, 19
.endm

.macro dequantise_four result, scales, sums
        scvtf   v\sums\().4s, v\sums\().4s
        fmul    v\scales\().4s, v\scales\().4s, v20.s[0]
        fmla    v\result\().4s, v\sums\().4s, v\scales\().4s
.endm

.macro dequantise_line
        add     input, input, length, lsl #1
        add     panel, panel, length
        ldr     s20, [input]
        load16  0, 1, 2, 3, start
        load16  4, 5, 6, 7, panel
        load16  16, 17, 18, 19, out
        each_four dequantise_four
.endm

        for_each_line dequantise_block, dequantise_line

.macro multiply_line op
        mov     left, length
3:      ldr     s20, [input], #128
        load16  4, 5, 6, 7, panel
        add     panel, panel, #64
        each_four \op
        subs    left, left, #64
        b.ne    3b
.endm

.macro multiply_floats sums, factors, unused
        fmla    v\sums\().4s, v\factors\().4s, v20.s[0]
.endm

.macro multiply_bytes sums, factors, unused
        sdot    v\sums\().4s, v\factors\().16b, v20.4b[0]
.endm

.macro float_line
        load16  0, 1, 2, 3, start
        multiply_line multiply_floats
.endm

.macro byte_line
        zero16  0, 1, 2, 3
        multiply_line multiply_bytes
.endm

        for_each_line stand_in_f32_neon, float_line
        for_each_line stand_in_int8_dot_neon, byte_line
