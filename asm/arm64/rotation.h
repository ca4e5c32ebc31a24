// How a row becomes bytes: the registers of rotation.S, and the rounding that follows it.
#pragma once

#include "arm64/kernel.h"
#include "constants.h"

in        .req x6                       // the row to rotate
left      .req x8                       // channels
rotated   .req x11                      // the next floats to round
table     .req x12                      // `constants`
factor    .req s6                       // 127 / the row's largest magnitude
row_scale .req s7

// Set `factor` and `row_scale` from the magnitudes in v6 and v7. Clobbers v0 and v1.
.macro find_scale
        fmax    v6.4s, v6.4s, v7.4s
        fmaxv   s0, v6.4s
        ldr     s1, [table, #INT8_LIMIT]
        fdiv    factor, s1, s0
        fdiv    row_scale, s0, s1
.endm

// v0 = the next 16 rotated values as bytes. Sets the flags for the loop. Clobbers v1-v3.
.macro round16
        load16  0, 1, 2, 3, rotated
        add     rotated, rotated, #64
    .irp vector, v0.4s, v1.4s, v2.4s, v3.4s
        fmul    \vector, \vector, v6.s[0]
        fcvtns  \vector, \vector
    .endr
        uzp1    v0.8h, v0.8h, v1.8h
        uzp1    v2.8h, v2.8h, v3.8h
        uzp1    v0.16b, v0.16b, v2.16b
        subs    left, left, #16
.endm
