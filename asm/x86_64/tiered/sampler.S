// Sampling.
//
// Kernels gpt2asm_weigh_<tier> and gpt2asm_draw_<tier>, with Sampler arguments.
// arm64/sampler.S says what each computes.
#include "x86_64/tiered/kernel.h"
#include "x86_64/tiered/softmax.h"

#define stride  r8
#define tokens  r9
#define coins   r10
#define id      rax
#define last    r11                     // the last id with any weight
#define pending ebx                     // a bit for each weight of this vector that is still to be added

.macro load_settings
        mov     stride, [args + Sampler_stride]
        mov     tokens, [args + Sampler_tokens]
        mov     coins, [args + Sampler_coins]
        mov     count, [args + Sampler_ids]
        mov     values, [args + Sampler_logits]
        mov     rax, row
        imul    rax, stride
        add     values, rax
.endm

function TIERED(weigh), export=1
        prologue
        vbroadcastss scale, dword ptr [args + Sampler_scale]
        load_settings
L(weigh_row):
        call    TIERED(row_maximum)
        call    TIERED(row_find)
        mov     [tokens + 8 * row], found
        call    TIERED(row_exponentials)
        vucomiss xmm0, xmm0
        jnp     1f
        mov     qword ptr [tokens + 8 * row], -1
1:      add     values, stride
        next_row L(weigh_row)
        vzeroupper
        epilogue
endfunc

.macro add_up at, lanes
        vaddps  \lanes, \lanes, [values + 4 * id + \at]
.endm

function TIERED(draw), export=1
        prologue saved=2
        load_settings
L(draw_row):
        zero16
        xor     eax, eax
L(total):
        each_vector add_up
        add     id, 16
        cmp     id, count
        jb      L(total)
        fold16
        mov     last, -1
        vucomiss xmm0, xmm0
        jp      L(drawn)

        vmovaps xmm4, xmm0                      // the total
        vxorps  xmm2, xmm2, xmm2                // the running sum
        vxorps  xmm5, xmm5, xmm5
        xor     eax, eax
L(vector):
        lanes_where pending, vcmpltps, m5, [values + 4 * id]
        test    pending, pending
        jz      L(next_vector)
L(run):
        tzcnt   r11d, pending
        add     last, id
        vmovss  xmm3, dword ptr [values + 4 * last]
        vdivss  xmm3, xmm3, xmm4
        vaddss  xmm2, xmm2, xmm3
        vucomiss xmm2, dword ptr [coins + 4 * row]
        ja      L(drawn)
        lea     ebp, [rbx - 1]
        and     pending, ebp
        jnz     L(run)
L(next_vector):
        add     id, VECTOR / 4
        cmp     id, count
        jb      L(vector)
L(drawn):
        mov     [tokens + 8 * row], last
        add     values, stride
        next_row L(draw_row)
        vzeroupper
        epilogue
endfunc
