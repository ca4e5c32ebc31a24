// The rotation that comes before every rounding to int8.
//
// rotate_row_<tier> computes what arm64/rotation.S describes, for the row at `source` and the Convert at `args`.
// It leaves the result in `scratch`, and sets `factor` and `row_scale`. Clobbers rax, r10, r11, m0-m8, m14 and m15.
#include "x86_64/tiered/rotation.h"

#define centre r10
#define smooth r11

// A block of 64 channels lives in m0-m7, or in m0-m3 with AVX-512. m14 and m15 hold the largest magnitudes.

// Apply `op` to each vector of the block. It gets the register, the offset, and where its magnitudes go.
.macro each_of_block op
        \op     m0, 0, m14
        \op     m1, VECTOR, m15
        \op     m2, 2*VECTOR, m14
        \op     m3, 3*VECTOR, m15
#if VECTOR == 32
        \op     m4, 128, m14
        \op     m5, 160, m15
        \op     m6, 192, m14
        \op     m7, 224, m15
#endif
.endm

// Centre and smooth a vector, and take it through the stages that lie within a register.
.macro first_stages x, at, largest
        vmovups \x, [source + 4 * index + \at]
        vsubps  \x, \x, [centre + 4 * index + \at]
        vmulps  \x, \x, [smooth + 4 * index + \at]
        vpermilps m8, \x, 0xb1
        vfmadd132ps \x, m8, CONSTANT(SIGNS_1)
        vpermilps m8, \x, 0x4e
        vfmadd132ps \x, m8, CONSTANT(SIGNS_2)
#if VECTOR == 32
        vperm2f128 m8, \x, \x, 1
        vfmadd132ps \x, m8, CONSTANT(SIGNS_4)
#else
        vshuff32x4 m8, \x, \x, 0xb1
        vfmadd132ps \x, m8, CONSTANT(SIGNS_4)
        vshuff32x4 m8, \x, \x, 0x4e
        vfmadd132ps \x, m8, CONSTANT(SIGNS_8)
#endif
.endm

.macro butterfly a, b
        vsubps  m8, \a, \b
        vaddps  \a, \a, \b
        vmovaps \b, m8
.endm

.macro two_stages a, b, c, d
        butterfly \a, \b
        butterfly \c, \d
        butterfly \a, \c
        butterfly \b, \d
.endm

.macro keep x, at, largest
        vmovaps [scratch + 4 * index + \at], \x
        vandps  \x, \x, CONSTANT(MAGNITUDE)
        vpmaxsd \largest, \largest, \x
.endm

function TIERED(rotate_row)
        xor     eax, eax
        mov     centre, [args + Convert_centre]
        mov     smooth, [args + Convert_smooth]
        vmovaps m14, CONSTANT(INT8_FLOOR)
        vmovaps m15, m14
L(rotate):
        each_of_block first_stages
        two_stages m0, m1, m2, m3
#if VECTOR == 32
        two_stages m4, m5, m6, m7
        butterfly m0, m4
        butterfly m1, m5
        butterfly m2, m6
        butterfly m3, m7
#endif
        each_of_block keep
        repeat_across_row L(rotate), 64

        find_scale
        ret
endfunc
