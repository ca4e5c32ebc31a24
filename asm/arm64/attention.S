// Causal attention, as two tiled products around a softmax.
//
// Kernel gpt2asm_attention_neon, with Attention arguments, for head `row` of span `column`.
// For each row of the span, over the keys j that it sees (the prefix's, then its own):
//   s[j] = sum over d of query[d] * key[j][d]            one chain from 0
//   w[j] = exp((s[j] - max s) * scale)
//   out  = (sum over j of w[j] * value[j]) / sum of w    one chain from 0; the sum of w over 16 lanes
// Error: at most (2 (head_size + 5) S + 2 keys + 20) * 2^-24 * the largest |value|, where S is the largest
// scale * sum over d of |query[d] * key[j][d]|.
//
// The cache's pages are panels, so `multiply` does both products. Values past a row's last key are not read.
//
// Scratch: the Totals, then for each row the last row's keys, rounded up to 64, and 16 more.
#include "arm64/attention.h"

// Mix in `count` values from `slot` on, by the weights at `weights`.
.macro mix_values weights, slot, count
        str     \weights, [sp, #Product_input]
        add     x3, values, \slot, lsl #6
        str     x3, [sp, #Product_panels]
        store_fields \count, x3, sp, Product_depth, Product_next    // no panel follows
        mov     x0, sp
        bl      multiply
.endm

function attention_neon, export=1
        prologue saved=10, vectors=1, locals=Product_size+8
        find_span
        find_key_head
        load_fields x8, x9, settings, Attention_layer, Attention_head_size
        mul     x10, row, x9                            // the first channel of the queries ...
        mul     x12, keys, x9                           // ... and of the keys
        load_fields keys, values, cache, Cache_keys, Cache_values
        ldr     x11, [cache, #Cache_layer_stride]
        ldr     x13, [cache, #Cache_group_stride]
        madd    keys, x8, x11, keys
        add     keys, keys, x12, lsl #6
        madd    values, x8, x11, values
        lsr     x6, x12, #4
        madd    values, x6, x13, values

        // Scores: the queries times the keys.
        load_fields x15, x16, settings, Attention_queries, Attention_stride
        madd    x15, x7, x16, x15
        add     x15, x15, x10, lsl #2
        store_fields x15, x16, sp, Product_input, Product_input_stride
        str     x9, [sp, #Product_depth]
        score_span

        weigh_rows L(softmax)
        repeat_down_span L(softmax)

        // The weights times the values that every row sees.
        ldr     x0, [sp, #head_out]
        ldr     x1, [settings, #Attention_stride]
        store_fields x0, x1, sp, Product_out, Product_out_stride
        str     stride, [sp, #Product_input_stride]
        ldr     x0, [cache, #Cache_group_stride]
        ldr     x1, [settings, #Attention_head_size]
        lsr     x1, x1, #4
        store_fields x0, x1, sp, Product_panel_stride, Product_panel_count
        cbz     prefix_keys, 1f
        ldr     x0, [span, #Span_prefix_slot]
        mix_values scores, x0, prefix_keys
        continue_chains
1:      add     x1, scores, prefix_keys, lsl #2
        ldr     x0, [span, #Span_own_slot]
        mix_values x1, x0, own_keys

        unreq   cache, keys
extra   .req x21                        // the row, which is also how many more keys it sees than the first
weights .req x24                        // those keys' weights

        // Row r sees r more keys than the first row does. Each row adds those keys' values by itself, and is
        // then divided by the sum of its weights.
        add     weights, prefix_keys, own_keys
        add     weights, scores, weights, lsl #2
        mov     x0, #1
        str     x0, [sp, #Product_rows]
        mov     extra, #0
        b       L(divide)
L(triangle):
        add     weights, weights, stride
        continue_chains
        ldr     x0, [span, #Span_own_slot]
        add     x0, x0, own_keys
        mix_values weights, x0, extra
L(divide):
        add     x0, scores, extra, lsl #2
        ldur    s4, [x0, #-Totals_size]
        dup     v4.4s, v4.s[0]
        load_fields x0, x1, sp, Product_out, Product_out_stride
        add     x1, x0, x1
        str     x1, [sp, #Product_out]
        ldr     x1, [sp, #Product_panel_count]
1:      load16  0, 1, 2, 3, x0
    .irp vector, v0.4s, v1.4s, v2.4s, v3.4s
        fdiv    \vector, \vector, v4.4s
    .endr
        store16 0, 1, 2, 3, x0
        add     x0, x0, #64
        subs    x1, x1, #1
        b.ne    1b
        add     extra, extra, #1
        cmp     extra, span_rows
        b.lo    L(triangle)
        epilogue
endfunc
