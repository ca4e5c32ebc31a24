// One block of a linear layer, in whichever arithmetic its tiles use.
//
// Kernel gpt2asm_matmul_neon, with Matmul arguments.
//   scratch[r][c] = bias[column + c] + sum over k of input[row + r][k] * weights[k][column + c]
//   for r < rows, and c < columns rounded up to a narrow tile's width.
//   The step's next kernel finds the sums still in the cache.
#include "arm64/kernel.h"

settings   .req x19                     // Matmul
slices     .req x20                     // still to do
next_slice .req x21                     // its first weight
next_item  .req x22                     // likewise

function matmul_neon, export=1
        prologue saved=4, locals=Product_size
        ldr     x6, [args, #Matmul_tiles]
        str     x6, [sp, #Product_tiles]
        scratch_stride x6, columns
        stp     scratch, x6, [sp, #Product_out]

        ldr     x6, [args, #Matmul_bias]
        add     x6, x6, column, lsl #2
        stp     x6, xzr, [sp, #Product_start]

        ldp     x6, x7, [args, #Matmul_input]
        madd    x6, row, x7, x6
        stp     x6, x7, [sp, #Product_input]

        ldp     x6, x7, [args, #Matmul_weights]
        lsr     column, column, #4              // in panels from here on
        add     columns, columns, #15
        lsr     columns, columns, #4
        madd    x6, column, x7, x6
        stp     x6, x7, [sp, #Product_panels]
        stp     columns, rows, [sp, #Product_panel_count]

        mul     x7, columns, x7
        ldr     columns, [args, #Matmul_threads]
        madd    next_item, columns, x7, x6

        mov     settings, args
        ldp     x6, slices, [args, #Matmul_depth]
        str     x6, [sp, #Product_depth]
L(slice):
        ldr     x6, [sp, #Product_panels]
        ldr     x7, [settings, #Matmul_weight_step]
        add     next_slice, x6, x7
        subs    slices, slices, #1
        csel    next_slice, next_item, next_slice, eq
        str     next_slice, [sp, #Product_next]
        mov     x0, sp
        bl      multiply

        str     next_slice, [sp, #Product_panels]
        ldr     x6, [sp, #Product_input]
        ldr     x7, [settings, #Matmul_input_step]
        add     x6, x6, x7
        str     x6, [sp, #Product_input]
        continue_chains
        cbnz    slices, L(slice)
        epilogue
endfunc
