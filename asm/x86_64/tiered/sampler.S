// Sampling.
//
// Kernels gpt2asm_weigh_<tier> and gpt2asm_draw_<tier>, with Sampler arguments.
// arm64/sampler.S says what each computes.
#include "x86_64/tiered/kernel.h"
#include "x86_64/tiered/softmax.h"

#define stride r8
#define tokens r9
#define coins  r10
#define id     rax
#define last   r11                      // the last id with any weight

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

        vxorps  xmm2, xmm2, xmm2                // the running sum
        xor     eax, eax
L(run):
        cmp     dword ptr [values + 4 * id], 0
        cmovg   last, id
        vmovss  xmm3, dword ptr [values + 4 * id]
        vdivss  xmm3, xmm3, xmm0
        vaddss  xmm2, xmm2, xmm3
        vucomiss xmm2, dword ptr [coins + 4 * row]
        ja      L(drawn)
        inc     id
        cmp     id, count
        jb      L(run)
L(drawn):
        mov     [tokens + 8 * row], last
        add     values, stride
        next_row L(draw_row)
        vzeroupper
        ret
endfunc
