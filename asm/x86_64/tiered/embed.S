// The first step of a pass.
//
// Kernel gpt2asm_embed_<tier>, with Embed arguments.
//   out[r] = wte[rows[r].token] + wpe[rows[r].position] for each row of the block.
//   Error: one rounding.
#include "x86_64/tiered/kernel.h"

#define target rsi
#define token  r8                       // first the id, then its row of wte
#define place  r9                       // likewise for wpe
#define left   r10                      // bytes

function TIERED(embed), export=1
L(next):
        imul    rax, row, Row_size
        add     rax, [args + Embed_rows]
        mov     token, [rax + Row_token]
        mov     place, [rax + Row_position]
        imul    left, [args + Embed_channels], 4
        imul    token, left
        imul    place, [args + Embed_wpe_stride]
        add     token, [args + Embed_wte]
        add     place, [args + Embed_wpe]
        mov     target, [args + Embed_stride]
        imul    target, row
        add     target, [args + Embed_out]
        xor     eax, eax
L(channels):
        vmovups m0, [token + rax]
        vaddps  m0, m0, [place + rax]
        vmovups [target + rax], m0
        add     rax, VECTOR
        cmp     rax, left
        jb      L(channels)
        next_row L(next)
        vzeroupper
        ret
endfunc
