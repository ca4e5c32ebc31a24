// The grid of an AVX-512 tile's sums: up to six rows of one panel or of four, in zmm8-zmm31.
// The 16 channels of a panel fill only one vector, so the stream tiles do nearly all the work.
//
//                 panel 0  panel 1  panel 2  panel 3
//   weights       zmm0     zmm1     zmm2     zmm3
//   row 0         zmm8     zmm9     zmm10    zmm11
//   ...
//   row 5         zmm28    zmm29    zmm30    zmm31
#pragma once

#include "x86_64/tile.h"

#define sum_gap3 in3                    // 3 * sum_gap, in a stream tile of one row, which needs no `in3`

// A stream tile of one row does not prefetch, because Zen 5's hardware prefetcher is faster when left alone.
        .set    stream_ahead, 0

// Apply `op` to the first `rows` rows. It gets the row's address, its four registers, `panels` and `extra`.
.macro each_row rows, panels, op, extra
        \op     ROW0, zmm8, zmm9, zmm10, zmm11, \panels, \extra
    .if \rows > 1
        \op     ROW1, zmm12, zmm13, zmm14, zmm15, \panels, \extra
    .endif
    .if \rows > 2
        \op     ROW2, zmm16, zmm17, zmm18, zmm19, \panels, \extra
    .endif
    .if \rows > 3
        \op     ROW3, zmm20, zmm21, zmm22, zmm23, \panels, \extra
    .endif
    .if \rows > 4
        \op     ROW4, zmm24, zmm25, zmm26, zmm27, \panels, \extra
    .endif
    .if \rows > 5
        \op     ROW5, zmm28, zmm29, zmm30, zmm31, \panels, \extra
    .endif
.endm

// Apply `op` to each panel of a row. It gets the sum's register, the weights' register, the panel's address,
// its offset in a row of floats, and `extra`.
.macro each_panel a, b, c, d, panels, op, extra=0
        \op     \a, zmm0, PANEL0, 0, \extra
    .if \panels > 1 && tile_rows == 1
        \op     \b, zmm1, PANEL1, sum_gap, \extra
        \op     \c, zmm2, PANEL2, sum_gap*2, \extra
        \op     \d, zmm3, PANEL3, sum_gap3, \extra
    .elseif \panels > 1
        \op     \b, zmm1, PANEL1, 64, \extra
        \op     \c, zmm2, PANEL2, 128, \extra
        \op     \d, zmm3, PANEL3, 192, \extra
    .endif
.endm

.macro load_sum sum, weights, from, at, unused
        vmovups \sum, [start + \at]
.endm

.macro store_sum sum, weights, from, at, unused
        vmovups [target + \at], \sum
.endm

.macro load_row input, a, b, c, d, panels, unused
        each_panel \a, \b, \c, \d, \panels, load_sum
        add     start, [product + Product_start_stride]
.endm

.macro store_row input, a, b, c, d, panels, unused
        each_panel \a, \b, \c, \d, \panels, store_sum
        add     target, [product + Product_out_stride]
.endm

// Define a tile, which runs `first` on each row, then `loop` with `step` as its body, then `last` on each row.
.macro tile name, rows, panels, first, loop, step, last
        .set    tile_rows, \rows
function \name
        find_rows
        find_panels \rows
    .if \rows == 1
        lea     sum_gap3, [sum_gap + sum_gap * 2]
    .endif
        each_row \rows, \panels, \first, 0
        \loop   \step, \rows, \panels
        each_row \rows, \panels, \last, 0
        ret
endfunc
.endm
