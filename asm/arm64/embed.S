// The first step of a pass.
//
// Kernel gpt2asm_embed_neon, with Embed arguments.
//   out[r] = wte[rows[r].token] + wpe[rows[r].position] for each row of the block.
//   Error: one rounding.
#include "arm64/kernel.h"

out     .req x6
token   .req x7                         // first the id, then its row of wte
place   .req x8                         // likewise for wpe
left    .req x9                         // bytes

function embed_neon, export=1
L(row):
        ldr     x10, [args, #Embed_rows]
        mov     x11, #Row_size
        madd    x10, row, x11, x10
        load_fields token, place, x10, Row_token, Row_position
        load_fields left, x12, args, Embed_channels, Embed_wpe_stride
        lsl     left, left, #2
        load_fields x10, x11, args, Embed_wte, Embed_wpe
        madd    token, token, left, x10
        madd    place, place, x12, x11
        load_fields out, x10, args, Embed_out, Embed_stride
        madd    out, row, x10, out
L(channels):
        ldp     q0, q1, [token], #32
        ldp     q2, q3, [place], #32
        fadd    v0.4s, v0.4s, v2.4s
        fadd    v1.4s, v1.4s, v3.4s
        stp     q0, q1, [out], #32
        subs    left, left, #32
        b.ne    L(channels)

        add     row, row, #1
        subs    rows, rows, #1
        b.ne    L(row)
        ret
endfunc
