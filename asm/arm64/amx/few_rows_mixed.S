// This does the job of few_rows.S when some strips use narrow fp16.
//
// Kernel gpt2asm_matmul_mixed_neon, with Matmul arguments, does what gpt2asm_matmul_neon does, a strip at a
// time: with the tiles of narrow fp16 if mix.h gives the strip to NEON, and otherwise with Matmul_tiles.
#include "arm64/amx/mix.h"
#include "arm64/kernel.h"

settings   .req x19                     // Matmul
strip      .req x20
last_strip .req x21                     // one past the block's last

function matmul_mixed_neon, export=1
        prologue saved=3, locals=Product_size
        mov     settings, args
        lsr     strip, column, #5
        add     last_strip, column, columns
        add     last_strip, last_strip, #31
        lsr     last_strip, last_strip, #5
        scratch_stride x6, columns
        store_fields scratch, x6, sp, Product_out, Product_out_stride
        load_fields x6, x7, settings, Matmul_input, Matmul_input_stride
        madd    x6, row, x7, x6
        store_fields x6, x7, sp, Product_input, Product_input_stride
        mov     x6, #2
        store_fields x6, rows, sp, Product_panel_count, Product_rows
        load_fields x6, x7, settings, Matmul_depth, Matmul_slices
        mul     x6, x6, x7
        str     x6, [sp, #Product_depth]
L(strip):
        ldr     x6, [settings, #Matmul_mix]
        ldr     x7, [settings, #Matmul_tiles]
        address_of x8, tiles_narrow_fhm
        test_strip strip, x6
        csel    x7, x8, x7, hs
        str     x7, [sp, #Product_tiles]
        ldr     x6, [settings, #Matmul_bias]
        add     x6, x6, strip, lsl #7
        store_fields x6, xzr, sp, Product_start, Product_start_stride
        load_fields x6, x7, settings, Matmul_weights, Matmul_panel_stride
        lsl     x8, x7, #1
        madd    x6, strip, x8, x6
        store_fields x6, x7, sp, Product_panels, Product_panel_stride
        add     x6, x6, x8
        str     x6, [sp, #Product_next]
        mov     x0, sp
        bl      multiply

        ldr     x6, [sp, #Product_out]
        add     x6, x6, #128
        str     x6, [sp, #Product_out]
        add     strip, strip, #1
        cmp     strip, last_strip
        b.lo    L(strip)
        epilogue
endfunc
