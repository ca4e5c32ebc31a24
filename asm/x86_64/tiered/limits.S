// The machine's limits, which the benchmark sets beside the engine's speed. Neither computes anything.
//
// Kernel gpt2asm_limit_fma_<tier> does LIMIT_FLOPS fp32 operations for each column of its block.
// Kernel gpt2asm_limit_read_<tier>, with Limit arguments, reads the streams of row `row` side by side.
#include "x86_64/tiered/kernel.h"

function TIERED(limit_fma), export=1
        vzeroall
        .p2align 5
1:
    .rept LIMIT_FLOPS / (12 * VECTOR / 2)
      .irp sum, m0, m1, m2, m3, m4, m5, m6, m7, m8, m9, m10, m11
        vfmadd231ps \sum, m14, m15
      .endr
    .endr
        dec     columns
        jnz     1b
        vzeroupper
        ret
endfunc

#define first  rdx                      // in place of `row`: the cursor in the first stream
#define bytes  r8                       // in a stream
#define left   r9

.macro read_lanes at, lanes
        vmovaps m0, [rax + \at]
        vmovaps \lanes, [rax + 64 + \at]
.endm

function TIERED(limit_read), export=1
        mov     bytes, [args + Limit_length]
        imul    first, bytes
        imul    first, [args + Limit_streams]
        add     first, [args + Limit_buffer]
        mov     left, bytes
1:      mov     rax, first
        mov     rcx, [args + Limit_streams]
    .rept 8                                     // with loads of its own, a stream has a steady stride to detect
        each_vector read_lanes
        add     rax, bytes
        dec     rcx
        jz      2f
    .endr
2:      add     first, 128
        sub     left, 128
        jnz     1b
        vzeroupper
        ret
endfunc
