// Sixteen floats at a time, in four registers: the unit of every loop and every sum.
#pragma once

// Move 16 floats between memory and four registers, given by number. Two pair instructions are never
// slower than one ld1 or st1 of four registers, and on many cores are faster.
.macro load16 a, b, c, d, base, offset=0
        ldp     q\a, q\b, [\base, #\offset]
        ldp     q\c, q\d, [\base, #\offset+32]
.endm

.macro store16 a, b, c, d, base, offset=0
        stp     q\a, q\b, [\base, #\offset]
        stp     q\c, q\d, [\base, #\offset+32]
.endm

.macro zero16 a, b, c, d
    .irp vector, v\a\().2d, v\b\().2d, v\c\().2d, v\d\().2d
        movi    \vector, #0
    .endr
.endm

// Multiply v0-v3 by v4-v7.
.macro multiply16
        fmul    v0.4s, v0.4s, v4.4s
        fmul    v1.4s, v1.4s, v5.4s
        fmul    v2.4s, v2.4s, v6.4s
        fmul    v3.4s, v3.4s, v7.4s
.endm

// s0 = the sum of the 16 lanes in registers a to d, by the one tree that every CPU uses: lane i takes in
// lane i + 8, then i + 4, i + 2 and i + 1. Clobbers a and b.
.macro fold16 a, b, c, d
        fadd    v\a\().4s, v\a\().4s, v\c\().4s
        fadd    v\b\().4s, v\b\().4s, v\d\().4s
        fadd    v\a\().4s, v\a\().4s, v\b\().4s
        dup     v\b\().2d, v\a\().d[1]
        fadd    v\a\().2s, v\a\().2s, v\b\().2s
        faddp   s0, v\a\().2s
.endm

// `bits` = four bits for each lane of v0-v3, which hold the results of a comparison. Clobbers v0 and v2.
.macro lane_bits bits
        uzp1    v0.8h, v0.8h, v1.8h
        uzp1    v2.8h, v2.8h, v3.8h
        uzp1    v0.16b, v0.16b, v2.16b          // a byte for each lane
        shrn    v0.8b, v0.8h, #4
        fmov    \bits, d0
.endm
