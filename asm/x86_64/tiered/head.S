// The head's softmax and loss, without ever storing a row of logits.
//
// Kernels gpt2asm_summarise_<tier> and gpt2asm_loss_<tier>, with Head arguments.
// arm64/head.S says what each computes.
#include "x86_64/tiered/log.h"
#include "x86_64/tiered/softmax.h"

#define head  rbx                       // Head
#define entry rbp                       // an offset into the maxima, sums and best

// Put in r10 the address of the current entry of the maxima, the sums or the best ids.
.macro locate array
        mov     r10, [head + \array]
        add     r10, entry
.endm

function TIERED(summarise), export=1
        prologue saved=2
        mov     head, args
        mov     values, scratch
        mov     count, columns
        mov     r10, row                        // div takes rdx
        mov     eax, r8d
        xor     edx, edx
        div     dword ptr [head + Head_chunk_ids]
        mov     row, r10
        imul    r10, [head + Head_stride]
        lea     entry, [r10 + 4 * rax]
        scratch_stride r9, count
        vmovaps scale, CONSTANT(ONE)
L(summarise_row):
        mov     rax, [head + Head_targets]
        mov     rax, [rax + 8 * row]
        sub     rax, column
        cmp     rax, count
        jae     1f
        mov     eax, [values + 4 * rax]
        mov     r10, [head + Head_logprobs]
        mov     [r10 + 4 * row], eax
1:      call    TIERED(row_maximum)
        locate  Head_maxima
        vmovss  dword ptr [r10], xmm13
        call    TIERED(row_find)
        add     found, column
        locate  Head_best
        mov     [r10], eax
        call    TIERED(row_exponentials)
        locate  Head_sums
        vmovss  dword ptr [r10], xmm0

        add     values, r9
        add     entry, [head + Head_stride]
        next_row L(summarise_row)
        vzeroupper
        epilogue
endfunc

function TIERED(loss), export=1
        prologue saved=2
        mov     head, args
        mov     count, [head + Head_chunks]
        vmovaps scale, CONSTANT(ONE)
L(loss_row):
        mov     entry, row
        imul    entry, [head + Head_stride]
        locate  Head_maxima
        mov     values, r10
        call    TIERED(row_maximum)
        call    TIERED(row_find)
        locate  Head_best
        mov     eax, [r10 + 4 * found]
        mov     r10, [head + Head_top]
        mov     [r10 + 8 * row], rax

        call    TIERED(row_exponentials)
        locate  Head_sums
        vxorps  xmm0, xmm0, xmm0
        xor     eax, eax
L(join):
        vmovss  xmm1, dword ptr [r10 + 4 * rax]
        vfmadd231ss xmm0, xmm1, dword ptr [values + 4 * rax]
        inc     rax
        cmp     rax, count
        jb      L(join)

        vcvtss2sd xmm0, xmm0, xmm0
        log_f64
        mov     r10, [head + Head_logprobs]
        vcvtss2sd xmm1, xmm0, dword ptr [r10 + 4 * row]
        vcvtss2sd xmm2, xmm0, xmm13
        vsubsd  xmm1, xmm1, xmm2
        vsubsd  xmm1, xmm1, xmm0
        vcvtsd2ss xmm1, xmm1, xmm1
        vmovss  dword ptr [r10 + 4 * row], xmm1
        next_row L(loss_row)
        vzeroupper
        epilogue
endfunc
