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
// The cache's pages are panels, so `multiply` does both products. Scores land in the scratch by position,
// wherever their keys lie, and so a text gets the same bits however it is split into prefix and own part.
// Scores past a row's last key are computed with the rest and then overwritten; values past it are not read.
//
// Scratch: the Totals, then for each row the last row's keys, rounded up to 64,
// and 16 more.
#include "arm64/kernel.h"

settings    .req x19                    // Attention
span        .req x20
cache       .req x21
scores      .req x22
stride      .req x23                    // of the scores
keys        .req x24                    // this head's keys, at slot 0
values      .req x25                    // this head's values, at slot 0
span_rows   .req x26
prefix_keys .req x27
own_keys    .req x28

#define head_out  Product_size          // a local, after the Product

// Score `count` keys from `slot` on, into the Product's `out`. Clobbers both registers.
.macro score_keys slot, count
        ldr     x2, [sp, #Product_panel_stride]
        lsr     \slot, \slot, #4
        madd    x3, \slot, x2, keys
        str     x3, [sp, #Product_panels]
        add     \count, \count, #15
        lsr     \count, \count, #4
        str     \count, [sp, #Product_panel_count]
        str     values, [sp, #Product_next]
        mov     x0, sp
        bl      multiply
.endm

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
        mov     settings, args
        add     scores, scratch, #Totals_size
        load_fields span, cache, settings, Attention_spans, Attention_cache
        mov     x6, #Span_size
        madd    span, column, x6, span
        load_fields x7, span_rows, span, Span_row, Span_rows
        ldr     prefix_keys, [span, #Span_prefix_keys]
        ldr     own_keys, [span, #Span_own_keys]
        add     x6, prefix_keys, own_keys
        add     x6, x6, span_rows
        sub     x6, x6, #1
        scratch_stride stride, x6

        load_fields x8, x9, settings, Attention_layer, Attention_head_size
        mul     x10, row, x9                            // the head's first channel
        load_fields keys, values, cache, Cache_keys, Cache_values
        load_fields x11, x12, cache, Cache_layer_stride, Cache_page_stride
        ldr     x13, [cache, #Cache_group_stride]
        madd    keys, x8, x11, keys
        add     keys, keys, x10, lsl #6
        madd    values, x8, x11, values
        lsr     x6, x10, #4
        madd    values, x6, x13, values

        load_fields x14, x15, settings, Attention_out, Attention_queries
        ldr     x16, [settings, #Attention_stride]
        mul     x7, x7, x16
        add     x7, x7, x10, lsl #2                     // the offset of this span and head in both
        add     x14, x14, x7
        add     x15, x15, x7
        str     x14, [sp, #head_out]

        // Scores: the queries times the keys.
        ldr     x6, [settings, #Attention_tiles]
        str     x6, [sp, #Product_tiles]
        store_fields scores, stride, sp, Product_out, Product_out_stride
        ldr     x6, [settings, #Attention_zeros]
        store_fields x6, xzr, sp, Product_start, Product_start_stride
        store_fields x15, x16, sp, Product_input, Product_input_stride
        str     x12, [sp, #Product_panel_stride]
        store_fields span_rows, x9, sp, Product_rows, Product_depth
        cbz     prefix_keys, 1f
        ldr     x0, [span, #Span_prefix_slot]
        mov     x1, prefix_keys
        score_keys x0, x1
1:      add     x0, scores, prefix_keys, lsl #2         // overwrite the scores of the prefix's padding
        str     x0, [sp, #Product_out]
        ldr     x0, [span, #Span_own_slot]
        add     x1, own_keys, span_rows
        sub     x1, x1, #1
        score_keys x0, x1

        // Weights. x2 counts the rows.
        ldr     s8, [settings, #Attention_scale]
        mov     x0, scores
        add     x1, prefix_keys, own_keys
        mov     x2, #0
        sub     x3, scores, #Totals_size
L(softmax):
        bl      row_maximum
        bl      row_exponentials
        str     s0, [x3, x2, lsl #2]
        add     x0, x0, stride
        add     x1, x1, #1
        add     x2, x2, #1
        cmp     x2, span_rows
        b.lo    L(softmax)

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
