// The logarithm of one float64.
#pragma once

#include "arm64/asm.h"
#include "constants.h"

// d0 = log(d0), by the series in constants.h. A NaN stays a NaN. Clobbers x9-x10 and d1-d5.
.macro log_f64
        fmov    x9, d0
        and     x9, x9, #0x7ff0000000000000
        fmov    d1, x9                          // 2^e
        fdiv    d0, d0, d1                      // m
        fmov    d5, #1.0
        fadd    d1, d0, d5
        fsub    d0, d0, d5
        fdiv    d0, d0, d1                      // z
        fmul    d1, d0, d0
        movi    d2, #0
        mov     x10, #LOG_ORDER
1:      scvtf   d3, x10
        fdiv    d3, d5, d3
        fmadd   d2, d2, d1, d3
        subs    x10, x10, #2
        b.gt    1b
        fadd    d0, d0, d0
        fmul    d0, d0, d2
        lsr     x9, x9, #52
        sub     x9, x9, #1023
        scvtf   d3, x9                          // e
        mov     x10, #(LOG_LN2 & 0xffff)
    .irp shift, 16, 32, 48
        movk    x10, #((LOG_LN2 >> \shift) & 0xffff), lsl #\shift
    .endr
        fmov    d4, x10
        fmadd   d0, d3, d4, d0
.endm
