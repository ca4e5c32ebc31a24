// The conversion that comes before the int8 matmul on SME2. It needs only NEON. fp32 uses amx/transpose.S.
//
// Kernel gpt2asm_quantise_sme2, with Convert arguments, rounds each row of the block as gpt2asm_quantise_neon does,
// into the bands that block.h describes. A band begins at its first row's place in `out`.
#include "arm64/rotation.h"

out     .req x7                         // the row's next word

function quantise_sme2, export=1
        prologue
L(row):
        load_fields out, x13, args, Convert_out, Convert_out_stride
        and     x14, row, #-32
        madd    out, x14, x13, out
        and     x14, row, #31
        add     out, out, x14, lsl #2
        load_fields in, x13, args, Convert_input, Convert_input_stride
        madd    in, row, x13, in
        bl      rotate_row
        mov     x13, #4 * 32
1:      round16
    .irp word, 0, 1, 2, 3
        st1     {v0.s}[\word], [out], x13
    .endr
        b.ne    1b
        str     row_scale, [out]
        add     row, row, #1
        subs    rows, rows, #1
        b.ne    L(row)
        epilogue
endfunc
