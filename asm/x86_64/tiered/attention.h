// What the two attention kernels share: their registers, and the product that gives the scores.
#pragma once

#include "x86_64/tiered/kernel.h"
#include "x86_64/tiered/softmax.h"

#define settings    rbx                 // Attention
#define span        rbp
#define scores      r12
#define stride      r13                 // of the scores
#define head_keys   r14                 // this head's keys, at slot 0
#define head_values r15                 // this head's values, at slot 0

#define head_out    Product_size        // a local, after the Product

// Score rdx keys, from the slot in that field of the span, into the Product's `out`.
.macro score_keys slot
        mov     rax, [span + \slot]
        shr     rax, 4
        imul    rax, [rsp + Product_panel_stride]
        add     rax, head_keys
        mov     [rsp + Product_panels], rax
        add     rdx, 15
        shr     rdx, 4
        mov     [rsp + Product_panel_count], rdx
        mov     [rsp + Product_next], head_values
        mov     rdi, rsp
        call    multiply
.endm

// The keys that the span's first row sees.
.macro first_keys result
        mov     \result, [span + Span_prefix_keys]
        add     \result, [span + Span_own_keys]
.endm

// Set `settings`, `span`, `scores`, `stride` and `head_out` from the kernel's arguments.
.macro find_span
        mov     settings, args
        lea     scores, [scratch + Totals_size]
        imul    span, column, Span_size
        add     span, [settings + Attention_spans]
        first_keys rax
        add     rax, [span + Span_rows]
        dec     rax
        scratch_stride stride, rax

        mov     rax, [span + Span_row]
        imul    rax, [settings + Attention_stride]
        add     rax, [settings + Attention_out]
        mov     rsi, [settings + Attention_head_size]
        imul    rsi, row
        lea     rax, [rax + 4 * rsi]
        mov     [rsp + head_out], rax
.endm

// `head_keys` = the number of the head whose keys and values head `row` reads. Clobbers rax and rsi.
.macro find_key_head
        mov     rsi, row
        mov     eax, edx
        xor     edx, edx
        div     dword ptr [settings + Attention_group]
        mov     head_keys, rax
        mov     row, rsi
.endm

// Multiply the queries by every key that the span sees. The Product has its input and depth, and rcx is the Cache.
.macro score_span
        copy    rsp, Product_tiles, settings, Attention_tiles
        copy    rsp, Product_start, settings, Attention_zeros
        mov     qword ptr [rsp + Product_start_stride], 0
        copy    rsp, Product_panel_stride, rcx, Cache_page_stride
        copy    rsp, Product_rows, span, Span_rows
        mov     qword ptr [rsp + Product_destination], 0
        mov     [rsp + Product_out], scores
        mov     [rsp + Product_out_stride], stride
        mov     rdx, [span + Span_prefix_keys]
        test    rdx, rdx
        jz      1f
        score_keys Span_prefix_slot
        imul    rax, [span + Span_prefix_keys], 4
        add     [rsp + Product_out], rax                // overwrite the scores of the prefix's padding
1:      mov     rdx, [span + Span_own_keys]
        add     rdx, [span + Span_rows]
        dec     rdx
        score_keys Span_own_slot
.endm

// Turn the row at `values`, which is row rdx of the span, into weights, and keep their sum.
.macro weigh_row
        call    TIERED(row_maximum)
        call    TIERED(row_exponentials)
        vmovss  dword ptr [scores + 4 * rdx - Totals_size], xmm0
.endm

.macro repeat_down_span label
        add     values, stride
        inc     count
        inc     rdx
        cmp     rdx, [span + Span_rows]
        jb      \label
.endm
