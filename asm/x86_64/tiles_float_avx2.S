// The tiles of fp32 and of wide fp16, for AVX2 with FMA. See tile.h for their arguments.
//
// Panels are [k][16] floats or halves, and rows of input are plain floats.
// Each output is one chain of fused fp32 multiply-adds in ascending k, which begins at `start`.
// Any depth works, and nothing past it is read.
// Error: one rounding for each k, so at most depth * 2^-24 * (|start| + sum of |terms|).
//
// sums_avx2.h has the grid of 6 x 16 sums. The weights are in ymm0-1, and one input is broadcast to ymm2.
#include "x86_64/sums_avx2.h"

.macro load_weights from, k
        load_floats ymm0, \from, \k
        load_floats ymm1, \from, \k, 8
.endm

.macro multiply_add low, high
        vfmadd231ps \low, ymm0, ymm2
        vfmadd231ps \high, ymm1, ymm2
.endm

.macro row_k input, weights, low, high, k
        vbroadcastss ymm2, dword ptr [\input + 4 * \k]
        multiply_add \low, \high
.endm

.macro panel_k input, weights, low, high, k
        load_weights \weights, \k
        multiply_add \low, \high
.endm

.macro basic_k rows, k
        load_weights PANEL0, \k
        each_line \rows, row_k, \k
.endm

.macro stream_k rows, k
        vbroadcastss ymm2, dword ptr [ROW0 + 4 * \k]
        each_line STREAM_PANELS, panel_k, \k
.endm

// Beyond `woven_rows` rows, the multipliers are no faster than one stream from memory, and weaving gains nothing.
.macro float_tiles kind, bytes, woven_rows
        .set    weight_bytes, \bytes
    .irp rows, 1, 2, 3, 4, 5, 6
function tile_\kind\()_avx2_\rows
        load_sums \rows
        find_rows
        either_loop float_loop, basic_k, \rows
        store_sums \rows
        ret
endfunc
    .endr

function stream_\kind\()_avx2_1
        load_stream_sums
        find_rows
        find_panels 1
        float_loop stream_k, 1, STREAM_PANELS
        store_stream_sums
        ret
endfunc

        .set    strand, STRAND / 16 / weight_bytes
        export_tiles tiles_\kind\()_avx2, 6, tile_\kind\()_avx2, 1, stream_\kind\()_avx2, 1, \woven_rows, strand
.endm

        float_tiles f32, 4, 11
        float_tiles f16, 2, 6
