// The tiles of narrow fp16, for CPUs with fp16 vector arithmetic. See tile.h for their arguments.
//
// Weights are [k][32] halves, which `multiply` counts as two panels, and rows of input are plain halves.
// The depth is a multiple of 64. Each 64 k make one fp16 chain: a product, and then 63 fused multiply-adds.
// The chains are added, in order, to an fp32 sum that begins at `start` and is kept in `out`.
// Error: at most 64 * 2^-11 of each chain's sum of |terms|, unless a chain overflows or underflows.
//
// The grid is that of tiles_float.S, with eight channels in each register and eight k in each of v0-v4.
// The `fp16` and `fhm` tiles differ only in how they fold a chain into its sum. The second set has fmlal, which
// converts and adds in one instruction and gives the same bits.
#include "arm64/sums.h"

        .arch   armv8.2-a+fp16+fp16fml

start_stride .req x11                   // after the first fold, `start` is `out`
out_stride   .req x12
from         .req x14
into         .req x15
ones         .req v5

.macro half_products op, a, b, c, d, input, lane
        \op     v\a\().8h, v8.8h, v\input\().h[\lane]
        \op     v\b\().8h, v9.8h, v\input\().h[\lane]
        \op     v\c\().8h, v10.8h, v\input\().h[\lane]
        \op     v\d\().8h, v11.8h, v\input\().h[\lane]
.endm

.macro basic_k row, a, b, c, d, op, lane
        half_products \op, \a, \b, \c, \d, \row, \lane
.endm

// Do eight k. The first uses the instruction `first`, which is fmul to begin a chain or fmla to continue one.
.macro basic_eight rows, first
        prefetch_coming
        each_line \rows, load_input, q, 16
        load16  8, 9, 10, 11, panel
        each_line \rows, basic_k, \first, 0
    .irp lane, 1, 2, 3, 4, 5, 6, 7
        load16  8, 9, 10, 11, panel, 64*\lane
        each_line \rows, basic_k, fmla, \lane
    .endr
        prefetch_coming
        add     panel, panel, #2*STRETCH
        sub     left, left, #8
.endm

// The stream tile has one row and two streams, at panel0 and panel1.
.macro stream_k which, a, b, c, d, op, lane
        load16  8, 9, 10, 11, panel\which, 64*\lane
        half_products \op, \a, \b, \c, \d, 0, \lane
.endm

.macro stream_eight lines, first
        sub     left, left, #8
        prefetch_streams STREAM_AHEAD/64, 2*STRETCH, 2
        ldr     q0, [in0], #16
        each_line \lines, stream_k, \first, 0
    .irp lane, 1, 2, 3, 4, 5, 6, 7
        each_line \lines, stream_k, fmla, \lane
    .endr
        add     panel0, panel0, #2*STRETCH
        add     panel1, panel1, #2*STRETCH
.endm

.macro widen_and_add low, high, chains
        fcvtl   v6.4s, v\chains\().4h
        fcvtl2  v7.4s, v\chains\().8h
        fadd    v\low\().4s, v\low\().4s, v6.4s
        fadd    v\high\().4s, v\high\().4s, v7.4s
.endm

.macro add_with_fmlal low, high, chains
        fmlal   v\low\().4s, v\chains\().4h, ones.4h
        fmlal2  v\high\().4s, v\chains\().4h, ones.4h
.endm

.macro fold_line line, a, b, c, d, add
        load16  0, 1, 2, 3, from
        load16  8, 9, 10, 11, from, 64
        \add    0, 1, \a
        \add    2, 3, \b
        \add    8, 9, \c
        \add    10, 11, \d
        store16 0, 1, 2, 3, into
        store16 8, 9, 10, 11, into, 64
        add     from, from, start_stride
        add     into, into, out_stride
.endm

// The loop over the depth, where `eight` does eight k of each line.
.macro chains lines, eight, add
        fmov    ones.8h, #1.0
1:      \eight  \lines, fmul
        .p2align 4
2:      \eight  \lines, fmla
        tst     left, #63
        b.ne    2b
        mov     from, start
        mov     into, out
        each_line \lines, fold_line, \add
        mov     start, out
        mov     start_stride, out_stride
        cbnz    left, 1b
.endm

.macro narrow_tiles variant, add
    .irp rows, 1, 2, 3, 4, 5
function tile_narrow_\variant\()_\rows
        find_rows \rows
        ldr     start_stride, [product, #Product_start_stride]
        ldr     out_stride, [product, #Product_out_stride]
        chains  \rows, basic_eight, \add
        ret
endfunc
    .endr

function stream_narrow_\variant\()_1
        find_strips
        mov     start_stride, #128
        mov     out_stride, #128
        chains  2, stream_eight, \add
        ret
endfunc

        export_tiles tiles_narrow_\variant, 5, tile_narrow_\variant, 1, stream_narrow_\variant, 2
.endm

        narrow_tiles fp16, widen_and_add
        narrow_tiles fhm, add_with_fmlal
