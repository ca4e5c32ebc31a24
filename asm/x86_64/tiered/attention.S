// Causal attention, as two tiled products around a softmax.
//
// Kernel gpt2asm_attention_<tier>, with Attention arguments, for head `row` of span `column`.
// arm64/attention.S gives the formulas and the use of the scratch, which are the same here.
#include "x86_64/tiered/attention.h"

// Mix in rdx values from slot rax on, by the weights at rcx.
.macro mix_values
        mov     [rsp + Product_input], rcx
        mov     [rsp + Product_depth], rdx
        shl     rax, 6
        add     rax, head_values
        mov     [rsp + Product_panels], rax
        mov     [rsp + Product_next], rax       // no panel follows
        mov     rdi, rsp
        call    multiply
.endm

function TIERED(attention), export=1
        prologue saved=6, locals=Product_size+8
        find_span
        find_key_head
        mov     rcx, [settings + Attention_cache]
        imul    row, [settings + Attention_head_size]   // now the first channel of the queries ...
        imul    head_keys, [settings + Attention_head_size]     // ... and of the keys
        mov     head_values, head_keys
        mov     rax, [settings + Attention_layer]
        imul    rax, [rcx + Cache_layer_stride]
        shl     head_keys, 6
        add     head_keys, rax
        add     head_keys, [rcx + Cache_keys]
        shr     head_values, 4
        imul    head_values, [rcx + Cache_group_stride]
        add     head_values, rax
        add     head_values, [rcx + Cache_values]

        // Scores: the queries times the keys.
        mov     rsi, [span + Span_row]
        imul    rsi, [settings + Attention_stride]
        add     rsi, [settings + Attention_queries]
        lea     rsi, [rsi + 4 * row]
        mov     [rsp + Product_input], rsi
        copy    rsp, Product_input_stride, settings, Attention_stride
        copy    rsp, Product_depth, settings, Attention_head_size
        score_span

        // Weights. rdx counts the rows.
        vbroadcastss scale, dword ptr [settings + Attention_scale]
        mov     values, scores
        first_keys count
        xor     edx, edx
L(softmax):
        weigh_row
        repeat_down_span L(softmax)

        // The weights times the values that every row sees.
        copy    rsp, Product_out, rsp, head_out
        copy    rsp, Product_out_stride, settings, Attention_stride
        mov     [rsp + Product_input_stride], stride
        mov     rcx, [settings + Attention_cache]
        copy    rsp, Product_panel_stride, rcx, Cache_group_stride
        mov     rax, [settings + Attention_head_size]
        shr     rax, 4
        mov     [rsp + Product_panel_count], rax
        mov     rdx, [span + Span_prefix_keys]
        test    rdx, rdx
        jz      1f
        mov     rcx, scores
        mov     rax, [span + Span_prefix_slot]
        mix_values
        continue_chains
1:      imul    rcx, [span + Span_prefix_keys], 4
        add     rcx, scores
        mov     rdx, [span + Span_own_keys]
        mov     rax, [span + Span_own_slot]
        mix_values

#define extra   rbx                     // the row, which is also how many more keys it sees than the first
#define weights r14                     // those keys' weights

        // Row r sees r more keys than the first row does. Each row adds those keys' values by itself, and is
        // then divided by the sum of its weights.
        first_keys weights
        lea     weights, [scores + 4 * weights]
        mov     qword ptr [rsp + Product_rows], 1
        xor     ebx, ebx
        jmp     L(divide)
L(triangle):
        add     weights, stride
        continue_chains
        mov     rcx, weights
        mov     rdx, extra
        mov     rax, [span + Span_own_slot]
        add     rax, [span + Span_own_keys]
        mix_values
L(divide):
        vbroadcastss m1, dword ptr [scores + 4 * extra - Totals_size]
        mov     rax, [rsp + Product_out]
        mov     rcx, [rsp + Product_out_stride]
        add     [rsp + Product_out], rcx
        imul    rcx, [rsp + Product_panel_count], 64 / VECTOR
1:      vmovups m0, [rax]
        vdivps  m0, m0, m1
        vmovups [rax], m0
        add     rax, VECTOR
        dec     rcx
        jnz     1b
        inc     extra
        cmp     extra, [span + Span_rows]
        jb      L(triangle)
        vzeroupper
        epilogue
endfunc
