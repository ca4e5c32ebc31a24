// The int8 tiles for AVX2. See tile.h for their arguments, and arm64/int8.h for their arithmetic.
//
// vpmaddubsw would saturate, and the signs that prevent it cost more than they save. So these tiles widen
// to 16 bits, and halve the multiplications by Winograd's identity. For inputs q and weights w, in fours:
//
//   (w0 + q2)(w2 + q0) + (w1 + q3)(w3 + q1) = w.q + (w0 w2 + w1 w3) + (q0 q2 + q1 q3)
//
// That is one vpmaddwd and three additions, which can go to any pipe. The two unwanted terms depend on the
// channel alone and on the row alone, so their totals are known beforehand and are subtracted at the end.
//
// A panel is [k / 2][16][k % 2] bytes, 16 scales, and the 16 channels' totals. A row is int16 values, its
// scale and its total. The sums are the first four lines of sums_avx2.h.
#include "x86_64/sums_avx2.h"

#define w01_low  ymm0                   // channels 0-7
#define w01_high ymm1
#define w23_low  ymm2
#define w23_high ymm3
#define q01      ymm12
#define q23      ymm13

.macro load_weights from, quad
        vpmovsxbw w01_low, [\from + 64 * \quad]
        vpmovsxbw w23_low, [\from + 64 * \quad + 32]
        vpmovsxbw w01_high, [\from + 64 * \quad + 16]
        vpmovsxbw w23_high, [\from + 64 * \quad + 48]
.endm

.macro load_inputs from, quad
        vpbroadcastd q01, dword ptr [\from + 8 * \quad]
        vpbroadcastd q23, dword ptr [\from + 8 * \quad + 4]
.endm

// Clobbers q01 and q23.
.macro accumulate low, high
        vpaddw  ymm14, w01_low, q23
        vpaddw  ymm15, w23_low, q01
        vpaddw  q23, w01_high, q23
        vpaddw  q01, w23_high, q01
        vpmaddwd ymm14, ymm14, ymm15
        vpmaddwd q23, q23, q01
        vpaddd  \low, \low, ymm14
        vpaddd  \high, \high, q23
.endm

.macro row_quad input, weights, low, high, quad
        load_inputs \input, \quad
        accumulate \low, \high
.endm

.macro panel_quad input, weights, low, high, quad
        load_weights \weights, \quad
        row_quad ROW0, \weights, \low, \high, \quad
.endm

.macro narrow_quad rows, quad
        load_weights PANEL0, \quad
        each_line \rows, row_quad, \quad
.endm

.macro wide_quad rows, quad
        each_line WIDE_PANELS, panel_quad, \quad
.endm

.macro clear input, weights, low, high, unused
        vpxor   \low, \low, \low
        vpxor   \high, \high, \high
.endm

// With the row's scale in ymm0 and its total in ymm1.
.macro dequantise sum, trailer, at
        vpsubd  \sum, \sum, ymm1
        vpsubd  \sum, \sum, [\trailer + 64 + \at]
        vcvtdq2ps \sum, \sum
        vmulps  ymm2, ymm0, [\trailer + \at]
        vfmadd213ps \sum, ymm2, [start + \at]
        vmovups [target + \at], \sum
.endm

.macro finish_line input, weights, low, high
        vbroadcastss ymm0, dword ptr [\input]
        vpbroadcastd ymm1, dword ptr [\input + 4]
        dequantise \low, \weights, 0
        dequantise \high, \weights, 32
.endm

.macro finish_row input, weights, low, high, unused
        finish_line \input, PANEL0, \low, \high
        add     target, [product + Product_out_stride]
.endm

.macro finish_panel input, weights, low, high, unused
        finish_line ROW0, \weights, \low, \high
        add     start, 64
        add     target, 64
.endm

.irp rows, 1, 2, 3, 4
function tile_int8_avx2_\rows
        each_line \rows, clear, 0
        find_rows
        int8_loop narrow_quad, \rows, 1, 2
        each_line \rows, finish_row, 0
        ret
endfunc
.endr

function stream_int8_avx2_1
        each_line WIDE_PANELS, clear, 0
        find_rows
        find_panels
        int8_loop wide_quad, 1, WIDE_PANELS, 2
        each_line WIDE_PANELS, finish_panel, 0
        ret
endfunc

        export_tiles tiles_int8_avx2, 4, tile_int8_avx2, 1, stream_int8_avx2
