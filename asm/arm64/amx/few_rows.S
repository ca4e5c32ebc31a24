// These NEON tiles read amx16's weights, for passes too short to fill an AMX tile. They use no AMX instruction,
// and give the same bits as matmul_f16.S.
//
// The tiles (see tile.h) take strips of [k][32] halves in AMX's order, which `multiply` counts as two panels,
// and rows of plain halves. fmlal's product is exact, so each sum is the fp32 chain of wide fp16. The depth is
// a multiple of 8. A line of 32 sums stays in AMX's order, in eight registers, until it is stored:
//
//   line 0: inputs v0, sums v8-v15         A line is a row. In the stream tile it is a strip,
//   line 1:        v1,      v16-v23        and both take their inputs from v0.
//   line 2:        v2,      v24-v31        The weights pass through v4-v7.
#include "arm64/tile.h"

        .arch   armv8.2-a+fp16+fp16fml

// Apply `op` to each quarter of the first `lines` lines. It gets the line, the quarter, the register of the
// quarter's weights, its two sums, and `extra`.
.macro each_quarter lines, op, extra
        quarters \op, \extra, 0, 8, 9, 10, 11, 12, 13, 14, 15
    .if \lines > 1
        quarters \op, \extra, 1, 16, 17, 18, 19, 20, 21, 22, 23
    .endif
    .if \lines > 2
        quarters \op, \extra, 2, 24, 25, 26, 27, 28, 29, 30, 31
    .endif
.endm

.macro quarters op, extra, line, a, b, c, d, e, f, g, h
        \op     \line, 0, 4, \a, \b, \extra
        \op     \line, 1, 5, \c, \d, \extra
        \op     \line, 2, 6, \e, \f, \extra
        \op     \line, 3, 7, \g, \h, \extra
.endm

.macro load_sums line, quarter, weights, low, high, step
        ldr     q4, [start, #16*\quarter]
        ldr     q5, [start, #16*\quarter+64]
        zip1    v\low\().4s, v4.4s, v5.4s
        zip2    v\high\().4s, v4.4s, v5.4s
    .if \quarter == 3
        add     start, start, \step
    .endif
.endm

.macro store_sums line, quarter, weights, low, high, step
        uzp1    v4.4s, v\low\().4s, v\high\().4s
        uzp2    v5.4s, v\low\().4s, v\high\().4s
        str     q4, [out, #16*\quarter]
        str     q5, [out, #16*\quarter+64]
    .if \quarter == 3
        add     out, out, \step
    .endif
.endm

.macro row_k line, quarter, weights, low, high, lane
        fmlal   v\low\().4s, v\weights\().4h, v\line\().h[\lane]
        fmlal2  v\high\().4s, v\weights\().4h, v\line\().h[\lane]
.endm

.macro strip_k line, quarter, weights, low, high, lane
        ldr     q\weights, [panel\line, #64*\lane+16*\quarter]
        row_k   0, \quarter, \weights, \low, \high, \lane
.endm

.macro load_input line, quarter, unused:vararg
    .if \quarter == 0
        ldr     q\line, [in\line], #16
    .endif
.endm

.irp rows, 1, 2, 3
function tile_amx_order_\rows
        ldr     stride, [product, #Product_start_stride]
        each_quarter \rows, load_sums, stride
        find_rows \rows
1:      prefetch_coming
        each_quarter \rows, load_input, 0
    .irp lane, 0, 1, 2, 3, 4, 5, 6, 7
        load16  4, 5, 6, 7, panel, 64*\lane
        each_quarter \rows, row_k, \lane
    .endr
        prefetch_coming
        add     panel, panel, #2*STRETCH
        subs    left, left, #8
        b.ne    1b
        ldr     stride, [product, #Product_out_stride]
        each_quarter \rows, store_sums, stride
        ret
endfunc
.endr

function stream_amx_order_1
        each_quarter 2, load_sums, 128
        find_strips
1:      sub     left, left, #8
        prefetch_streams STREAM_AHEAD/64, 2*STRETCH, 2
        ldr     q0, [in0], #16
    .irp lane, 0, 1, 2, 3, 4, 5, 6, 7
        each_quarter 2, strip_k, \lane
    .endr
        add     panel0, panel0, #2*STRETCH
        add     panel1, panel1, #2*STRETCH
        cbnz    left, 1b
        each_quarter 2, store_sums, 128
        ret
endfunc

        export_tiles tiles_amx_order, 3, tile_amx_order, 1, stream_amx_order, 2
