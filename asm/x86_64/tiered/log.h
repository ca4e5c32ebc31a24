// The logarithm of one float64.
#pragma once

#include "x86_64/tiered/kernel.h"

// xmm0 = log(xmm0) in float64, by the series in constants.h. A NaN stays a NaN.
// Clobbers rax, r10 and xmm1-xmm5.
.macro log_f64
        vmovq   rax, xmm0
        shr     rax, 52
        and     eax, 0x7ff
        lea     r10, [rax - 1023]               // e
        shl     rax, 52
        vmovq   xmm1, rax
        vdivsd  xmm0, xmm0, xmm1                // m
        vcvtps2pd xmm5, qword ptr CONSTANT(ONE)
        vaddsd  xmm1, xmm0, xmm5
        vsubsd  xmm0, xmm0, xmm5
        vdivsd  xmm0, xmm0, xmm1                // z
        vmulsd  xmm1, xmm0, xmm0
        vxorpd  xmm2, xmm2, xmm2
        mov     eax, LOG_ORDER
1:      vcvtsi2sd xmm3, xmm5, eax
        vdivsd  xmm3, xmm5, xmm3
        vfmadd213sd xmm2, xmm1, xmm3
        sub     eax, 2
        jg      1b
        vaddsd  xmm0, xmm0, xmm0
        vmulsd  xmm0, xmm0, xmm2
        vcvtsi2sd xmm3, xmm5, r10
        movabs  rax, LOG_LN2
        vmovq   xmm4, rax
        vfmadd231sd xmm0, xmm3, xmm4
.endm
