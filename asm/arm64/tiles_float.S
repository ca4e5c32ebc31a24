// The fp32 tiles, for Armv8.0. See tile.h for their arguments.
//
// Panels are [k][16] floats, and rows of input are plain floats. Each output is one chain of fused
// multiply-adds in ascending k, which begins at `start`. Any depth works, and nothing past it is read.
// Error: one rounding for each k, so at most depth * 2^-24 * (|start| + sum of |terms|).
//
// Four multiply-add pipes with a latency of four need 16 independent sums, and 20 give them slack:
//
//                  channels  0-3  4-7  8-11 12-15
//                  weights   v8   v9   v10  v11
//   row 0, four k in v0      v12  v13  v14  v15          The wide tile, for decoding, has one row.
//   row 1            v1      v16  v17  v18  v19          Its four panels take the places of rows 0-3,
//   row 2            v2      v20  v21  v22  v23          and are four streams from memory.
//   row 3            v3      v24  v25  v26  v27
//   row 4            v4      v28  v29  v30  v31
#include "arm64/tile.h"
#include "arm64/sums.h"

// Add v8-v11, times one lane of input, to a line of sums.
.macro multiply_add a, b, c, d, input, lane
        fmla    v\a\().4s, v8.4s, v\input\().s[\lane]
        fmla    v\b\().4s, v9.4s, v\input\().s[\lane]
        fmla    v\c\().4s, v10.4s, v\input\().s[\lane]
        fmla    v\d\().4s, v11.4s, v\input\().s[\lane]
.endm

.macro narrow_k row, a, b, c, d, lane
        multiply_add \a, \b, \c, \d, \row, \lane
.endm

.macro wide_k which, a, b, c, d, lane
        load16  8, 9, 10, 11, panel\which, 64*\lane
        multiply_add \a, \b, \c, \d, 0, \lane
.endm

.macro load_input row, a, b, c, d, size, bytes
        ldr     \size\row, [in\row], #\bytes
.endm

.macro narrow_tile rows
function tile_f32_\rows
        load_sums \rows
        find_rows \rows
        subs    left, left, #4
        b.lo    2f
        .p2align 4
1:      each_line \rows, load_input, q, 16
    .irp lane, 0, 1, 2, 3
        load16  8, 9, 10, 11, panel, 64*\lane
        each_line \rows, narrow_k, \lane
    .endr
        prefetch_coming
        add     panel, panel, #STRETCH
        subs    left, left, #4
        b.hs    1b
2:      adds    left, left, #4                  // 0 to 3 remain, and only in attention
        b.eq    4f
3:      each_line \rows, load_input, s, 4
        load16  8, 9, 10, 11, panel
        each_line \rows, narrow_k, 0
        add     panel, panel, #64
        subs    left, left, #1
        b.ne    3b
4:      store_sums \rows
        ret
endfunc
.endm

.irp rows, 1, 2, 3, 4, 5
        narrow_tile \rows
.endr

function stream_f32_1
        load_wide_sums
        find_panels
        subs    left, left, #4
        b.lo    L(remainder)
L(by_four):
        ldr     q0, [in0], #16
        prefetch_streams STREAM_AHEAD/64
    .irp lane, 0, 1, 2, 3
        each_line WIDE_PANELS, wide_k, \lane
    .endr
        advance_panels STRETCH
        subs    left, left, #4
        b.hs    L(by_four)
L(remainder):
        adds    left, left, #4
        b.eq    L(finish)
L(by_one):
        ldr     s0, [in0], #4
        each_line WIDE_PANELS, wide_k, 0
        advance_panels 64
        subs    left, left, #1
        b.ne    L(by_one)
L(finish):
        store_wide_sums
        ret
endfunc

        export_tiles tiles_f32_neon, 5, tile_f32, 1, stream_f32
