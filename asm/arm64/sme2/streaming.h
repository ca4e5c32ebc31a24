// Entering and leaving streaming mode, in which the matrix unit runs, within Arm's calling convention.
//
// Apple's CPUs have no SVE outside streaming mode, and no NEON inside it. qemu allows the first, so the inspection
// of the wheels enforces both rules. It needs each function to have one smstart and then one smstop, with no call
// between them and no branch across either.
#pragma once

#include "arm64/kernel.h"

        .arch   armv8-a+sme2

#define VECTOR_BYTES 64                 // the only length that these kernels are written for

// A caller that has data of its own in ZA leaves it there, and points TPIDR2_EL0 at one of these. Whoever needs ZA
// must first save the data for it.
#define LAZY_BUFFER 0
#define LAZY_SLICES 8                   // 16 bits, and then 48 that are reserved

// Go to `label` if this thread may not use the unit now: if it has changed its vector length since the library
// looked, or its caller's lazy save is of a kind that was not yet defined. Clobbers x13.
.macro unless_usable label
        rdsvl   x13, #1
        cmp     x13, #VECTOR_BYTES
        b.ne    \label
        mrs     x13, tpidr2_el0
        cbz     x13, 9f
        ldr     x13, [x13, #LAZY_SLICES]
        lsr     x13, x13, #16
        cbnz    x13, \label
9:
.endm

// Both switches zero every vector register, so the function's frame must keep d8-d15. They also set every flag
// of FPSR, so `status` keeps it meanwhile. p0 and pn8 become all true. Clobbers x12-x14.
.macro enter_streaming status
        mrs     \status, fpsr
        smstart
        mrs     x13, tpidr2_el0
        cbz     x13, 9f
        ldrh    w14, [x13, #LAZY_SLICES]
        ldr     x13, [x13, #LAZY_BUFFER]
        mov     w12, #0
        cbz     x13, 8f
7:      cmp     w12, w14
        b.hs    8f
        str     za[w12, 0], [x13]
        add     x13, x13, #VECTOR_BYTES
        add     w12, w12, #1
        b       7b
8:      msr     tpidr2_el0, xzr                 // This tells the caller to restore its data.
9:      ptrue   p0.b
        ptrue   pn8.b
.endm

.macro leave_streaming status
        smstop
        msr     fpsr, \status
.endm
