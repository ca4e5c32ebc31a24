// One block of an SME2 matmul: where its operands lie.
//
// fp32 and int8 have the same shape, in 32-bit words. A word is one k of floats, or four k of bytes.
//
//   a panel   [word of depth][16 channels]     NEON's own weights. In int8, 16 scales follow.
//   a band    [word of depth][32 rows]         The converted input. In int8, 32 scales follow.
//
// `row` is a multiple of 32, and the depth is a multiple of 64.
#pragma once

#include "arm64/kernel.h"

first_band   .req x2                    // in place of `row`
weights      .req x4                    // in place of `column`: the block's first panel
sum_stride   .req x6
panel_stride .req x7
band_stride  .req x8
length       .req x9                    // bytes of weights in a panel, which is half those of inputs in a band
bias         .req x10                   // of the block's first column
// x11-x17 are scratch, and the arguments that keep their names are not changed.

// `weight_bits` is log2 of the bytes that one k takes in a panel.
.macro find_block weight_bits
        scratch_stride sum_stride, columns
        load_fields x13, band_stride, args, Matmul_input, Matmul_input_stride
        madd    first_band, row, band_stride, x13
        lsl     band_stride, band_stride, #5
        ldr     bias, [args, #Matmul_bias]
        add     bias, bias, column, lsl #2
        load_fields x13, panel_stride, args, Matmul_weights, Matmul_panel_stride
        lsr     x14, column, #4
        madd    weights, x14, panel_stride, x13
        load_fields length, x13, args, Matmul_depth, Matmul_slices
        mul     length, length, x13             // The unit reads from an L2 cache that holds all the slices.
        lsl     length, length, #\weight_bits
.endm
