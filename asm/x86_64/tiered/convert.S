// The conversions that come before a low-precision matmul. They take Convert arguments.
//
// gpt2asm_round_half_<tier> and gpt2asm_quantise_<tier> compute what arm64/convert.S describes. A quantised
// row has the form that its tier's int8 tiles read:
//   AVX2      as x86_64/spills.h describes
//   AVX-512   each value + 128, as an unsigned byte; and the scale
#include "x86_64/spills.h"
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

// `round_row` writes a row from the scratch, with 127 / its largest magnitude in m6 and its scale in xmm7.

.macro round_to_integers into, at=0
        vmulps  \into, m6, [scratch + 4 * index + \at]
        vcvtps2dq \into, \into
.endm

#if VECTOR == 32
#define spill   r8                      // in place of `source`: the end of the list
#define pending r10d                    // in place of `centre`: a bit for each four bytes of m2 not yet listed

// m0 = the next 32 values, as bytes.
.macro round_to_bytes
        round_to_integers m0
        round_to_integers m1, 32
        round_to_integers m2, 64
        round_to_integers m3, 96
        vpackssdw m0, m0, m1
        vpackssdw m2, m2, m3
        vpacksswb m0, m0, m2
        vpermq  m0, m0, 0xd8                    // packing works within each half of a register
        vpshufd m0, m0, 0xd8
.endm

// m2 holds the spilt values. Append a Spill to the list for each group of four bytes that is not all zero.
// Clobbers r11 and the start of the scratch.
.macro list_spills
        vpcmpeqd m1, m2, m15
        vmovmskps pending, m1
        xor     pending, 0xff
        jz      2f
        vmovdqa [scratch], m2
1:      tzcnt   r11d, pending
        vmovd   xmm1, dword ptr [scratch + 4 * r11]
        vmovd   dword ptr [spill + Spill_values], xmm1
        lea     r11, [index + 4 * r11]          // their first k
        sub     r11, CHANNELS
        shl     r11, 4
        mov     [spill + Spill_place], r11d
        add     spill, Spill_size
        lea     r11d, [r10 - 1]
        and     pending, r11d
        jnz     1b
2:
.endm

.macro round_row
        mov     spill, CHANNELS
        lea     spill, [target + spill + Trailer_size]
        vmovdqa m4, CONSTANT(BYTES_1)
        vmovdqa m5, CONSTANT(WORDS_128)
        zero16                                  // m14 adds up the excess, and m15 stays zero
L(round):
        round_to_bytes
        vpmaddubsw m1, m4, m0                   // q0 + q1
        vpmaddwd m2, m1, m5
        vpaddd  m14, m14, m2
        vpabsw  m1, m1
        vpcmpgtw m1, m1, m5
        vpsllw  m1, m1, 8                       // the second byte of each unsafe pair
        vpand   m2, m1, m0
        vpandn  m0, m1, m0
        vmovdqu [target + index], m0
        list_spills
        repeat_across_row L(round), 32

        add     target, index
        fold16  vpaddd
        vmovss  dword ptr [target + Trailer_scale], xmm7
        vmovss  dword ptr [target + Trailer_excess], xmm0
        sub     spill, target
        sub     spill, Trailer_size
        mov     [target + Trailer_spill_bytes], spill
.endm
#else
.macro round_row
        add     source, [args + Convert_input_stride]
L(round):
        prefetcht0 [source + 4 * index]         // the next row
        round_to_integers m0
        vpaddd  m0, m0, CONSTANT(INT8_OFFSET)
        vpmovdb [target + index], m0
        repeat_across_row L(round), 16
        vmovss  dword ptr [target + index], xmm7
.endm
#endif

function TIERED(quantise), export=1
L(next):
        find_row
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

        vpmaxsd m14, m14, m15
        fold16  vpmaxsd
        vmovss  xmm1, dword ptr CONSTANT(INT8_LIMIT)
        vdivss  xmm6, xmm1, xmm0
        vdivss  xmm7, xmm0, xmm1                // the row's scale
        vbroadcastss m6, xmm6
        xor     eax, eax
        round_row
        next_row L(next)
        vzeroupper
        ret
endfunc
