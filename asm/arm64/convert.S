// The conversions that come before a low-precision matmul. All are Armv8.0, and take Convert arguments.
//
// gpt2asm_to_half_neon      rounds each row of the block to fp16; what is too large becomes infinity
// gpt2asm_round_half_neon   does the same, and stores the results as floats
//
// gpt2asm_quantise_neon rotates each row of the block into the scratch, as rotation.S describes. Then:
//   out = round_to_even(scratch * factor) as bytes, and then the row's scale
//
// gpt2asm_quantise_pairs_neon does the same, in the pairs of rows that tiles_int8_i8mm.S reads.
#include "arm64/rotation.h"

out     .req x7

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

function quantise_neon, export=1
        prologue
1:      find_row
        bl      rotate_row
2:      round16
        str     q0, [out], #16
        b.ne    2b
        str     row_scale, [out]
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
        str     row_scale, [out, x14, lsl #2]
        mov     x13, #16
2:      round16
        st1     {v0.d}[0], [x15], x13
        st1     {v0.d}[1], [x15], x13
        b.ne    2b
        next_row 1b
        epilogue
endfunc
