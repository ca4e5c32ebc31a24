// The int8 tiles for AVX2. See tile.h for their arguments, and arm64/int8.h for their arithmetic.
//
// A panel is [k / 4][16][k % 4] unsigned bytes, each a weight + 128, and then 16 scales. spills.h describes
// a row, and says why no sum saturates. The sums are the first five lines of sums_avx2.h.
#include "constants.h"
#include "x86_64/spills.h"
#include "x86_64/sums_avx2.h"

#define w_low  ymm0                     // four weights for each of channels 0-7
#define w_high ymm1
#define inputs ymm2                     // four bytes of input, repeated in every lane
#define ones   ymm15                    // 1 in every 16-bit lane

        .set    mixing, 0               // whether the tiles being written are the mix tiles

.macro load_weights from
        vmovdqu w_low, [\from]
        vmovdqu w_high, [\from + 32]
.endm

// vpmaddubsw adds the products in pairs, in 16 bits, and vpmaddwd adds two pairs into 32 bits. Adding two
// results of vpmaddubsw first would save a vpmaddwd, but it makes the lists of spills four times as long.
.macro accumulate low, high
    .if mixing
        vpmaddubsw ymm3, inputs, w_low
        vpmaddubsw ymm14, inputs, w_high
    .else
        vpmaddubsw ymm3, w_low, inputs
        vpmaddubsw ymm14, w_high, inputs
    .endif
        vpmaddwd ymm3, ymm3, ones
        vpmaddwd ymm14, ymm14, ones
        vpaddd  \low, \low, ymm3
        vpaddd  \high, \high, ymm14
.endm

.macro row_quad input, weights, low, high, quad
        vpbroadcastd inputs, dword ptr [\input + 4 * \quad]
        accumulate \low, \high
.endm

.macro panel_quad input, weights, low, high, quad
        load_weights \weights+64*\quad
        accumulate \low, \high
.endm

.macro basic_quad rows, quad
        load_weights PANEL0+64*\quad
        each_line \rows, row_quad, \quad
.endm

.macro stream_quad rows, quad
        vpbroadcastd inputs, dword ptr [ROW0 + 4 * \quad]
        each_line STREAM_PANELS, panel_quad, \quad
.endm

.macro clear input, weights, low, high, unused
        vpxor   \low, \low, \low
        vpxor   \high, \high, \high
.endm

.macro begin lines
        vmovdqa ones, [rip + constants + WORDS_1]
        each_line \lines, clear, 0
        find_rows
.endm

// Add the products of a row's spilt values. `in0` must be at the row's Trailer, and `panel` at the panel's
// scales. Clobbers rax.
.macro add_spills low, high
        mov     left, [in0 + Trailer_spill_bytes]
        test    left, left
        jz      3f
2:      movsxd  rax, dword ptr [in0 + Trailer_size - Spill_size + left + Spill_place]
        vpbroadcastd inputs, dword ptr [in0 + Trailer_size - Spill_size + left + Spill_values]
        load_weights panel+rax
        accumulate \low, \high
        sub     left, Spill_size
        jnz     2b
3:
.endm

// Turn eight integer sums into floats, and store them. The row's scale is in ymm0 and its excess in ymm1.
.macro dequantise sum, at
        vpsubd  \sum, \sum, ymm1
        vcvtdq2ps \sum, \sum
        vmulps  ymm2, ymm0, [panel + \at]
        vfmadd213ps \sum, ymm2, [start + \at]
        vmovups [target + \at], \sum
.endm

.macro finish_line low, high
        add_spills \low, \high
        vbroadcastss ymm0, dword ptr [in0 + Trailer_scale]
        vpbroadcastd ymm1, dword ptr [in0 + Trailer_excess]
        dequantise \low, 0
        dequantise \high, 32
.endm

.macro finish_row input, weights, low, high, unused
        finish_line \low, \high
        add     in0, in_stride
        add     target, [product + Product_out_stride]
.endm

.macro finish_panel input, weights, low, high, unused
        finish_line \low, \high
        add     panel, panel_stride
        add     start, sum_gap
        add     target, sum_gap
.endm

.irp rows, 1, 2, 3, 4, 5
function tile_int8_avx2_\rows
        begin   \rows
        either_loop int8_loop, basic_quad, \rows
        each_line \rows, finish_row, 0
        ret
endfunc
.endr

function stream_int8_avx2_1
        begin   STREAM_PANELS
        find_panels 1
        int8_loop stream_quad, 1, STREAM_PANELS
        each_line STREAM_PANELS, finish_panel, 0
        ret
endfunc

// Beyond three rows, the multipliers are no faster than one stream from memory.
        export_tiles tiles_int8_avx2, 5, tile_int8_avx2, 1, stream_int8_avx2, woven_rows=3, strand_depth=WHOLE_DEPTH

// The mix tiles. Their inputs are 0 to 127, so those are the unsigned operand, and no pair can saturate.
        .set    mixing, 1

// Add a line of sums, times the scale at `input`, to `start`.
.macro mix_line input, low, high
        vbroadcastss ymm0, dword ptr [\input]
        vcvtdq2ps \low, \low
        vcvtdq2ps \high, \high
        vfmadd213ps \low, ymm0, [start]
        vfmadd213ps \high, ymm0, [start + 32]
        vmovups [target], \low
        vmovups [target + 32], \high
.endm

.macro mix_row input, weights, low, high, unused
        mix_line \input, \low, \high
        add     start, [product + Product_start_stride]
        add     target, [product + Product_out_stride]
.endm

.macro mix_panel input, weights, low, high, unused
        mix_line ROW0, \low, \high
        add     start, sum_gap
        add     target, sum_gap
.endm

.irp rows, 1, 2, 3, 4, 5
function mix_int8_avx2_\rows
        begin   \rows
        int8_loop basic_quad, \rows, 1
        each_line \rows, mix_row, 0
        ret
endfunc
.endr

function mix_stream_int8_avx2_1
        begin   STREAM_PANELS
        find_panels 1
        int8_loop stream_quad, 1, STREAM_PANELS
        each_line STREAM_PANELS, mix_panel, 0
        ret
endfunc

        export_tiles tiles_mix_avx2, 5, mix_int8_avx2, 1, mix_stream_int8_avx2
