// What the two attention kernels share: their registers, and the product that gives the scores.
//
// Scores land in the scratch by position, wherever their keys lie, and so a text gets the same bits however it is
// split into prefix and own part. Scores past a row's last key are computed with the rest, and then overwritten.
#pragma once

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

// Set `head_out`, and all of those registers but `keys` and `values`, from the kernel's arguments.
// x7 = the span's first row.
.macro find_span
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

        ldr     x8, [settings, #Attention_out]
        ldr     x9, [settings, #Attention_stride]
        madd    x8, x7, x9, x8
        ldr     x9, [settings, #Attention_head_size]
        mul     x9, row, x9
        add     x8, x8, x9, lsl #2
        str     x8, [sp, #head_out]
.endm

// `keys` = the number of the head whose keys and values head `row` reads.
.macro find_key_head
        ldr     keys, [settings, #Attention_group]
        udiv    keys, row, keys
.endm

// Multiply the queries by every key that the span sees. The Product has its input and its depth.
.macro score_span
        ldr     x6, [settings, #Attention_tiles]
        str     x6, [sp, #Product_tiles]
        store_fields scores, stride, sp, Product_out, Product_out_stride
        ldr     x6, [settings, #Attention_zeros]
        store_fields x6, xzr, sp, Product_start, Product_start_stride
        ldr     x6, [cache, #Cache_page_stride]
        str     x6, [sp, #Product_panel_stride]
        str     span_rows, [sp, #Product_rows]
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
.endm

// Begin a loop that turns each row of scores into weights, and keeps their sum.
// x0 = the row, x1 = its keys, and x2 = its number.
.macro weigh_rows label
        ldr     s8, [settings, #Attention_scale]
        mov     x0, scores
        add     x1, prefix_keys, own_keys
        mov     x2, #0
        sub     x3, scores, #Totals_size
\label:
        bl      row_maximum
        bl      row_exponentials
        str     s0, [x3, x2, lsl #2]
.endm

.macro repeat_down_span label
        add     x0, x0, stride
        add     x1, x1, #1
        add     x2, x2, #1
        cmp     x2, span_rows
        b.lo    \label
.endm
