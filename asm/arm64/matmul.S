// One block of a linear layer, in whichever arithmetic its tiles use.
//
// Kernel gpt2asm_matmul_neon, with Matmul arguments.
//   scratch[r][c] = bias[column + c] + sum over k of in[row + r][k] * weights[k][column + c]
//   for r < rows, and c < columns rounded up to 16. The step's next kernel finds the sums still in the cache.
#include "arm64/kernel.h"

function matmul_neon, export=1
        prologue locals=Product_size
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

        madd    x6, columns, x7, x6
        ldp     x7, x8, [args, #Matmul_depth]   // and Matmul_skip
        add     x6, x6, x8
        stp     x7, x6, [sp, #Product_depth]    // and Product_next

        mov     x0, sp
        bl      multiply
        epilogue
endfunc
