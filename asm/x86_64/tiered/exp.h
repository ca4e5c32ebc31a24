// exp of a vector, by the method of constants.h.
#pragma once

#include "x86_64/tiered/kernel.h"

#define lowest  m8
#define rounder m9
#define log2e   m10
#define ln2     m11

.macro prepare_exp
        vmovaps lowest, CONSTANT(EXP_LOWEST)
        vmovaps rounder, CONSTANT(EXP_ROUNDER)
        vmovaps log2e, CONSTANT(EXP_LOG2E)
        vmovaps ln2, CONSTANT(EXP_LN2)
.endm

// m0 = exp(m0), after prepare_exp. Clobbers m1 and m2.
.macro vector_exp
        vmaxps  m0, lowest, m0                  // in this order, a NaN survives
        vmovaps m1, rounder
        vfmadd231ps m1, m0, log2e
        vsubps  m2, m1, rounder                 // n
        vpslld  m1, m1, 23                      // 2^(n - 35)
        vfnmadd231ps m0, m2, ln2                // r
        vmovaps m2, CONSTANT(EXP_5)
    .irp coefficient, EXP_4, EXP_3, EXP_2, EXP_1, EXP_0
        vfmadd213ps m2, m0, CONSTANT(\coefficient)
    .endr
        vmulps  m0, m2, m1
.endm
