// The conversions that come before a low-precision matmul. They take Convert arguments.
//
// gpt2asm_round_half_<tier> and gpt2asm_quantise_<tier> compute what arm64/convert.S describes. A quantised
// row has the form that its tier's int8 tiles read:
//   AVX2      int16 values; the scale; and as an int32, the sum over each four values of q0 q2 + q1 q3
//   AVX-512   each value + 128, as an unsigned byte; and the scale
#include "x86_64/tiered/kernel.h"

#define source   r8
#define target   r9
#define index    rax                    // the channel
#define centre   r10
#define smooth   r11
#define CHANNELS [args + Convert_channels]

.macro find_row
        mov     source, [args + Convert_input_stride]
        imul    source, row
        add     source, [args + Convert_input]
        mov     target, [args + Convert_out_stride]
        imul    target, row
        add     target, [args + Convert_out]
        xor     eax, eax
.endm

.macro repeat_across_row label, step
        add     index, \step
        cmp     index, CHANNELS
        jb      \label
.endm

#if VECTOR == 32
#define halves xmm0
#else
#define halves ymm0
#endif

function TIERED(round_half), export=1
1:      find_row
2:      vmovups m0, [source + 4 * index]
        vcvtps2ph halves, m0, 0                 // to nearest even
        vcvtph2ps m0, halves
        vmovups [target + 4 * index], m0
        repeat_across_row 2b, VECTOR/4
        next_row 1b
        vzeroupper
        ret
endfunc

// A block of 64 channels lives in m0-m7, or in m0-m3 with AVX-512. m14 and m15 hold the largest magnitudes,
// which are compared as integers, so that a NaN is the largest of all.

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

function TIERED(quantise), export=1
        mov     centre, [args + Convert_centre]
        mov     smooth, [args + Convert_smooth]
L(next):
        find_row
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

        vpmaxsd m14, m14, m15
        fold16  vpmaxsd
        vmovss  xmm1, dword ptr CONSTANT(INT8_LIMIT)
        vdivss  xmm6, xmm1, xmm0
        vdivss  xmm7, xmm0, xmm1                // the row's scale
        vbroadcastss m6, xmm6
        xor     eax, eax
#if VECTOR == 32
        zero16
L(round):
        vmulps  m0, m6, [scratch + 4 * index]
        vmulps  m1, m6, [scratch + 4 * index + 32]
        vcvtps2dq m0, m0
        vcvtps2dq m1, m1
        vpackssdw m0, m0, m1
        vpermq  m0, m0, 0xd8                    // packing works within each half of a register
        vmovdqu [target + 2 * index], m0
        vpsrlq  m1, m0, 32                      // q2 and q3 beside q0 and q1, and zeros beside themselves
        vpmaddwd m0, m0, m1
        vpaddd  m14, m14, m0
        repeat_across_row L(round), 16
        fold16  vpaddd
        vmovss  dword ptr [target + 2 * index], xmm7
        vmovss  dword ptr [target + 2 * index + 4], xmm0
#else
L(round):
        vmulps  m0, m6, [scratch + 4 * index]
        vcvtps2dq m0, m0
        vpaddd  m0, m0, CONSTANT(INT8_OFFSET)
        vpmovdb [target + index], m0
        repeat_across_row L(round), 16
        vmovss  dword ptr [target + index], xmm7
#endif
        next_row L(next)
        vzeroupper
        ret
endfunc
