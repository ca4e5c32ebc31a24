// The int8 tiles for CPUs with smmla, which multiplies two rows by two channels over eight k.
// See int8.h for their arithmetic.
//
// Panels are [k / 8][16][k % 8] bytes. Rows come in pairs, [k / 8][2][k % 8] and then their two scales, so a
// tile begins at an even row. After an odd last row, whatever lies in its partner's place is ignored.
//
//                 channels 0-1  2-3  ...  14-15       each sum is (row 0: two channels, row 1: the same two)
//   rows 0-1, in v0        v8   v9   ...  v15         the weights pass through v4-v7
//   rows 2-3,    v1        v16  v17  ...  v23
//   rows 4-5,    v2        v24  v25  ...  v31
#include "arm64/int8.h"

        .arch   armv8.2-a+i8mm

// Apply `op` to one half of each pair's sums. It gets the pair's first row, its input and four sums.
.macro each_pair rows, half, op
    .if \half == 0
        pair_if \rows, \op, 0, 0, 8, 9, 10, 11
        pair_if \rows, \op, 2, 1, 16, 17, 18, 19
        pair_if \rows, \op, 4, 2, 24, 25, 26, 27
    .else
        pair_if \rows, \op, 0, 0, 12, 13, 14, 15
        pair_if \rows, \op, 2, 1, 20, 21, 22, 23
        pair_if \rows, \op, 4, 2, 28, 29, 30, 31
    .endif
.endm

.macro pair_if rows, op, row, rest:vararg
    .if \row < \rows
        \op     \row, \rest
    .endif
.endm

.macro clear row, input, a, b, c, d
        zero16  \a, \b, \c, \d
.endm

.macro load_pair row, input, unused:vararg
        ldr     q\input, [in\row], #16
.endm

.macro eight_k row, input, a, b, c, d
        smmla   v\a\().4s, v\input\().16b, v4.16b
        smmla   v\b\().4s, v\input\().16b, v5.16b
        smmla   v\c\().4s, v\input\().16b, v6.16b
        smmla   v\d\().4s, v\input\().16b, v7.16b
.endm

// Take one row out of a pair's eight sums with `pick`, then scale and store it. The channels' scales are in
// v4-v7, and the pair's in v0. Clobbers v1-v3.
.macro finish_quad pick, lane, first, second, scales, offset
        \pick   v1.2d, v\first\().2d, v\second\().2d
        ldr     q3, [start, #\offset]
        scvtf   v1.4s, v1.4s
        fmul    v2.4s, v\scales\().4s, v0.s[\lane]
        fmla    v3.4s, v1.4s, v2.4s
        str     q3, [out, #\offset]
.endm

.macro finish_half pick, lane, a, b, c, d, e, f, g, h
        finish_quad \pick, \lane, \a, \b, 4, 0
        finish_quad \pick, \lane, \c, \d, 5, 16
        finish_quad \pick, \lane, \e, \f, 6, 32
        finish_quad \pick, \lane, \g, \h, 7, 48
        add     out, out, stride
.endm

.macro finish_pair rows, row, sums:vararg
    .if \row < \rows
        ldr     d0, [in\row]
        finish_half uzp1, 0, \sums
    .endif
    .if \row + 1 < \rows
        finish_half uzp2, 1, \sums
    .endif
.endm

.irp rows, 1, 2, 3, 4, 5, 6
function tile_int8_i8mm_\rows
        each_pair \rows, 0, clear
        each_pair \rows, 1, clear
        find_rows \rows
        .p2align 4
1:      prefetch_coming
    .irp offset, 0, 128
        each_pair \rows, 0, load_pair
        load16  4, 5, 6, 7, panel, \offset
        each_pair \rows, 0, eight_k
        load16  4, 5, 6, 7, panel, \offset+64
        each_pair \rows, 1, eight_k
    .endr
        add     panel, panel, #STRETCH
        subs    left, left, #16
        b.ne    1b

        load16  4, 5, 6, 7, panel
        ldr     stride, [product, #Product_out_stride]
        finish_pair \rows, 0, 8, 9, 10, 11, 12, 13, 14, 15
        finish_pair \rows, 2, 16, 17, 18, 19, 20, 21, 22, 23
        finish_pair \rows, 4, 24, 25, 26, 27, 28, 29, 30, 31
        ret
endfunc
.endr

// A single row is paired with zeros: above it in v0, and below it in v1. Two smmla then fill the two halves
// of one register with four channels in order, and the sums take the usual grid of sums.h.
.macro four_channels sum, first, second
        smmla   v\sum\().4s, v0.16b, v\first\().16b
        smmla   v\sum\().4s, v1.16b, v\second\().16b
.endm

.macro stream_eight_k which, a, b, c, d, offset
        load16  4, 5, 6, 7, panel\which, \offset
        load16  8, 9, 10, 11, panel\which, \offset+64
        four_channels \a, 4, 5
        four_channels \b, 6, 7
        four_channels \c, 8, 9
        four_channels \d, 10, 11
.endm

.macro stream_stretch
    .irp offset, 0, 128
        ldr     d0, [in0], #16
        ext     v1.16b, v0.16b, v0.16b, #8
        each_line STREAM_PANELS, stream_eight_k, \offset
    .endr
.endm

        int8_stream stream_int8_i8mm_1, stream_stretch
        export_tiles tiles_int8_i8mm, 6, tile_int8_i8mm, 1, stream_int8_i8mm
