// The int8 tiles for CPUs with sdot. See int8.h for their arithmetic.
//
// Panels are [k / 4][16][k % 4] bytes, and rows of input are plain bytes. Four k then fill one 32-bit lane,
// and the tiles have just the shape of those in tiles_float.S: five rows of 16 sums, with 16 k in v0-v4.
#include "arm64/int8.h"

        .arch   armv8.2-a+dotprod

.macro dot a, b, c, d, input, lane
        sdot    v\a\().4s, v8.16b, v\input\().4b[\lane]
        sdot    v\b\().4s, v9.16b, v\input\().4b[\lane]
        sdot    v\c\().4s, v10.16b, v\input\().4b[\lane]
        sdot    v\d\().4s, v11.16b, v\input\().4b[\lane]
.endm

.macro basic_quad row, a, b, c, d, lane
        dot     \a, \b, \c, \d, \row, \lane
.endm

.macro stream_quad which, a, b, c, d, lane
        load16  8, 9, 10, 11, panel\which, 64*\lane
        dot     \a, \b, \c, \d, 0, \lane
.endm

.macro tile name, rows, finish
function \name
        each_line \rows, zero_line
        find_rows \rows
        .p2align 4
1:      prefetch_coming
        each_line \rows, load_input, q, 16
    .irp lane, 0, 1, 2, 3
        load16  8, 9, 10, 11, panel, 64*\lane
        each_line \rows, basic_quad, \lane
    .endr
        add     panel, panel, #STRETCH
        subs    left, left, #16
        b.ne    1b
        \finish \rows
        ret
endfunc
.endm

.irp rows, 1, 2, 3, 4, 5
        tile    tile_int8_dot_\rows, \rows, finish_rows
        tile    mix_int8_dot_\rows, \rows, mix_rows
.endr

.macro stream_stretch
        ldr     q0, [in0], #16
    .irp lane, 0, 1, 2, 3
        each_line STREAM_PANELS, stream_quad, \lane
    .endr
.endm

        int8_stream stream_int8_dot_1, stream_stretch
        int8_stream mix_stream_int8_dot_1, stream_stretch, mix_panel
        export_tiles tiles_int8_dot, 5, tile_int8_dot, 1, stream_int8_dot
        export_tiles tiles_mix_dot, 5, mix_int8_dot, 1, mix_stream_int8_dot
