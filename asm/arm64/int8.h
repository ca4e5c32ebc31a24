// What the int8 tiles share. See tile.h for their arguments.
//
// The depth is a multiple of 64, and `start` is a bias. The products are summed exactly, in int32, so all
// the tiles of every CPU give the same bits:
//   out = fma(float(sum), row's scale * channel's scale, bias)
// A row's scale follows its last input, and a panel's 16 scales follow its last weights, so a tile's
// cursors arrive at them.
//
// The *mix* tiles multiply attention's weights, which are 0 to 127, by a block of values. Their panels have no
// scales, and `start` has a row for each of theirs:
//   out = fma(float(sum), row's scale, start)
#pragma once

#include "arm64/sums.h"

.macro dequantise_four sum, scales, result
        scvtf   v\sum\().4s, v\sum\().4s
        fmul    v1.4s, v\scales\().4s, v0.s[0]
        fmla    v\result\().4s, v\sum\().4s, v1.4s
.endm

// Scale and store a line of sums, with the channels' scales in v8-v11. Clobbers v0, v1 and v4-v7.
.macro dequantise a, b, c, d, input
        ldr     s0, [\input]
        load16  4, 5, 6, 7, start
        dequantise_four \a, 8, 4
        dequantise_four \b, 9, 5
        dequantise_four \c, 10, 6
        dequantise_four \d, 11, 7
        store16 4, 5, 6, 7, out
.endm

.macro finish_row row, a, b, c, d, unused:vararg
        dequantise \a, \b, \c, \d, in\row
        add     out, out, stride
.endm

.macro finish_rows rows
        load16  8, 9, 10, 11, panel
        ldr     stride, [product, #Product_out_stride]
        each_line \rows, finish_row
.endm

.macro finish_panel which, a, b, c, d, unused:vararg
        load16  8, 9, 10, 11, panel\which
        dequantise \a, \b, \c, \d, in0
        add     start, start, #64
        add     out, out, #64
.endm

.macro mix_four sum, result
        scvtf   v\sum\().4s, v\sum\().4s
        fmla    v\result\().4s, v\sum\().4s, v0.s[0]
.endm

// Scale a line of a mix tile's sums, and add it to `start`. Clobbers v0 and v4-v7.
.macro mix_line a, b, c, d, input, start_step, out_step
        ldr     s0, [\input]
        load16  4, 5, 6, 7, start
        mix_four \a, 4
        mix_four \b, 5
        mix_four \c, 6
        mix_four \d, 7
        store16 4, 5, 6, 7, out
        add     start, start, \start_step
        add     out, out, \out_step
.endm

.macro mix_row row, a, b, c, d, unused:vararg
        mix_line \a, \b, \c, \d, in\row, left, stride
.endm

.macro mix_rows rows
        ldr     left, [product, #Product_start_stride]
        ldr     stride, [product, #Product_out_stride]
        each_line \rows, mix_row
.endm

.macro mix_panel which, a, b, c, d, unused:vararg
        mix_line \a, \b, \c, \d, in0, 64, 64
.endm

// The stream tile: one row of four panels, where `stretch` does 16 k of each, and `finish` ends each.
.macro int8_stream name, stretch, finish=finish_panel
function \name
        each_line STREAM_PANELS, zero_line
        find_panels
1:      sub     left, left, #16
        prefetch_streams STREAM_AHEAD/16
        \stretch
        advance_panels STRETCH
        cbnz    left, 1b
        each_line STREAM_PANELS, \finish
        ret
endfunc
.endm
