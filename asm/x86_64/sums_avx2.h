// The grid of an AVX2 tile's sums: up to six lines of 16, in ymm4-ymm15. A line is a row of a basic tile,
// or a panel of the stream tile, which has a single row and reads four streams from memory.
#pragma once

#include "x86_64/tile.h"

// A stream tile prefetches this many bytes ahead in each stream. On Zen 3, more than 768 is slower.
        .set    stream_ahead, 384

// Apply `op` to the first `lines` lines. It gets the addresses of the line's row and of its panel, its two
// registers, and `extra`.
.macro each_line lines, op, extra
        \op     ROW0, PANEL0, ymm4, ymm5, \extra
    .if \lines > 1
        \op     ROW1, PANEL1, ymm6, ymm7, \extra
    .endif
    .if \lines > 2
        \op     ROW2, PANEL2, ymm8, ymm9, \extra
    .endif
    .if \lines > 3
        \op     ROW3, PANEL3, ymm10, ymm11, \extra
    .endif
    .if \lines > 4
        \op     ROW4, none, ymm12, ymm13, \extra
    .endif
    .if \lines > 5
        \op     ROW5, none, ymm14, ymm15, \extra
    .endif
.endm

.macro load_line input, weights, low, high, step
        vmovups \low, [start]
        vmovups \high, [start + 32]
        add     start, \step
.endm

.macro store_line input, weights, low, high, step
        vmovups [target], \low
        vmovups [target + 32], \high
        add     target, \step
.endm

// load_sums and store_sums clobber rax.
.macro load_sums rows
        mov     rax, [product + Product_start_stride]
        each_line \rows, load_line, rax
.endm

.macro store_sums rows
        mov     rax, [product + Product_out_stride]
        each_line \rows, store_line, rax
.endm

.macro load_stream_sums
        each_line STREAM_PANELS, load_line, sum_gap
.endm

.macro store_stream_sums
        each_line STREAM_PANELS, store_line, sum_gap
.endm
