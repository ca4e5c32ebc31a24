// How a row becomes bytes: the registers of rotation.S, and the rounding that follows it.
#pragma once

#include "x86_64/tiered/kernel.h"

#define source    r8                    // the row to rotate
#define index     rax                   // the channel
#define factor    m6                    // 127 / the row's largest magnitude
#define row_scale xmm7
#define CHANNELS  [args + Convert_channels]

.macro repeat_across_row label, step
        add     index, \step
        cmp     index, CHANNELS
        jb      \label
.endm

// Set `factor` and `row_scale` from the magnitudes in m14 and m15. They are compared as unsigned integers, so that a
// NaN is the largest of all. Clobbers m0, m1, m14 and m15.
.macro find_scale
#if VECTOR == 64
        vpmaxud m14, m14, m15
#endif
        fold16  vpmaxud
        vmovss  xmm1, dword ptr CONSTANT(INT8_LIMIT)
        vdivss  xmm6, xmm1, xmm0
        vdivss  row_scale, xmm0, xmm1
        vbroadcastss factor, xmm6
.endm

.macro round_to_integers into, from, by=factor
        vmulps  \into, \by, [\from]
        vcvtps2dq \into, \into
.endm

// xmm0 = the 16 floats at `from`, as bytes. Clobbers m1.
.macro round16 from
        round_to_integers m0, \from
#if VECTOR == 32
        round_to_integers m1, \from+32
        vpackssdw m0, m0, m1
        vextracti128 xmm1, m0, 1
        vpacksswb xmm0, xmm0, xmm1
        vpshufd xmm0, xmm0, 0xd8                // packing works within each half of a register
#else
        vpmovdb xmm0, m0
#endif
.endm

// m0 = as many floats from `from` on as it has bytes, rounded. Clobbers m1-m3.
.macro round_vector from, by=factor
        round_to_integers m0, \from, \by
        round_to_integers m1, \from+VECTOR, \by
        round_to_integers m2, \from+2*VECTOR, \by
        round_to_integers m3, \from+3*VECTOR, \by
        vpackssdw m0, m0, m1
        vpackssdw m2, m2, m3
        vpacksswb m0, m0, m2                    // Packing works within each 16 bytes, so the words need sorting.
#if VECTOR == 32
        vpermq  m0, m0, 0xd8
        vpshufd m0, m0, 0xd8
#else
        vmovaps m1, CONSTANT(PACKED_WORDS)
        vpermd  m0, m1, m0
#endif
.endm
