// The int8 tiles for AVX-512 with VNNI. See tile.h for their arguments, and arm64/int8.h for their arithmetic.
//
// vpdpbusd multiplies unsigned bytes by signed ones, so a row holds each value + 128, and then its scale.
// A panel is [k / 4][16][k % 4] bytes, 16 scales, and for each channel 128 times the sum of its weights,
// which is subtracted at the end. sums_avx512.h has the grid; four inputs are broadcast to zmm4.
#include "x86_64/sums_avx512.h"

.macro clear sum, weights, from, at, unused
        vpxord  \sum, \sum, \sum
.endm

.macro load_weights sum, weights, from, at, quad
        vmovdqu32 \weights, [\from + 64 * \quad]
.endm

.macro dot sum, weights, from, at, unused
        vpdpbusd \sum, zmm4, \weights
.endm

// Turn 16 integer sums into floats, and store them. The row's scale is in zmm4.
.macro dequantise sum, weights, trailer, at, unused
        vpsubd  \sum, \sum, [\trailer + 64]
        vcvtdq2ps \sum, \sum
        vmulps  zmm5, zmm4, [\trailer]
        vfmadd213ps \sum, zmm5, [start + \at]
        vmovups [target + \at], \sum
.endm

.macro clear_row input, a, b, c, d, panels, unused
        each_panel \a, \b, \c, \d, \panels, clear
.endm

.macro row_quad input, a, b, c, d, panels, quad
        vpbroadcastd zmm4, dword ptr [\input + 4 * \quad]
        each_panel \a, \b, \c, \d, \panels, dot
.endm

.macro finish_row input, a, b, c, d, panels, unused
        vbroadcastss zmm4, dword ptr [\input]
        each_panel \a, \b, \c, \d, \panels, dequantise
        add     target, [product + Product_out_stride]
.endm

.macro basic_quad rows, quad, panels=1
        each_panel none, none, none, none, \panels, load_weights, \quad
        each_row \rows, \panels, row_quad, \quad
.endm

.macro stream_quad rows, quad
        basic_quad \rows, \quad, STREAM_PANELS
.endm

.irp rows, 1, 2, 3, 4, 5, 6
        tile    tile_int8_vnni_\rows, \rows, 1, clear_row, int8_loop, basic_quad, finish_row
        tile    stream_int8_vnni_\rows, \rows, STREAM_PANELS, clear_row, int8_loop, stream_quad, finish_row
.endr

        export_tiles tiles_int8_vnni, 6, tile_int8_vnni, ANY_ROWS, stream_int8_vnni

// The mix tiles. Their inputs are 0 to 127, which need no offset.

.macro mix_sum sum, weights, from, at, unused
        vcvtdq2ps \sum, \sum
        vfmadd213ps \sum, zmm4, [start + \at]
        vmovups [target + \at], \sum
.endm

.macro mix_row input, a, b, c, d, panels, unused
        vbroadcastss zmm4, dword ptr [\input]
        each_panel \a, \b, \c, \d, \panels, mix_sum
        add     start, [product + Product_start_stride]
        add     target, [product + Product_out_stride]
.endm

.irp rows, 1, 2, 3, 4, 5, 6
        tile    mix_int8_vnni_\rows, \rows, 1, clear_row, int8_loop, basic_quad, mix_row
        tile    mix_stream_int8_vnni_\rows, \rows, STREAM_PANELS, clear_row, int8_loop, stream_quad, mix_row
.endr

        export_tiles tiles_mix_vnni, 6, mix_int8_vnni, ANY_ROWS, mix_stream_int8_vnni
