// The machine's limits, which the benchmark sets beside the engine's speed. Neither computes anything.
//
// Kernel gpt2asm_limit_fma_neon does LIMIT_FLOPS fp32 operations for each column of its block.
// Kernel gpt2asm_limit_read_neon, with Limit arguments, reads the streams of row `row` side by side.
#include "arm64/kernel.h"
#include "arm64/peak.h"

function limit_fma_neon, export=1
        begin_peak
1:
    .rept LIMIT_FLOPS / PEAK_ROUND_FLOPS
        peak_round
    .endr
        subs    columns, columns, #1
        b.ne    1b
        epilogue
endfunc

first   .req x6                         // the cursor in the first stream
streams .req x7
length  .req x8
left    .req x9

function limit_read_neon, export=1
        load_fields first, streams, args, Limit_buffer, Limit_streams
        ldr     length, [args, #Limit_length]
        mul     x10, streams, length
        madd    first, row, x10, first
        mov     left, length
1:      mov     x10, first
        mov     x11, streams
2:      load16  0, 1, 2, 3, x10
        load16  4, 5, 6, 7, x10, 64
        add     x10, x10, length
        subs    x11, x11, #1
        b.ne    2b
        add     first, first, #128
        subs    left, left, #128
        b.ne    1b
        ret
endfunc
