// What the kernels share. Each file in this folder is assembled twice: for AVX2 with FMA, where a vector is
// 32 bytes, and for AVX-512, where it is 64. m0-m15 are the tier's vector registers.
#pragma once

#include "x86_64/asm.h"
#include "constants.h"
#include "structs.h"

#if VECTOR == 32
#define TIERED(name) name##_avx2
#define VECTOR_REGISTER(n) ymm##n
#else
#define TIERED(name) name##_avx512
#define VECTOR_REGISTER(n) zmm##n
#endif

#define m0  VECTOR_REGISTER(0)
#define m1  VECTOR_REGISTER(1)
#define m2  VECTOR_REGISTER(2)
#define m3  VECTOR_REGISTER(3)
#define m4  VECTOR_REGISTER(4)
#define m5  VECTOR_REGISTER(5)
#define m6  VECTOR_REGISTER(6)
#define m7  VECTOR_REGISTER(7)
#define m8  VECTOR_REGISTER(8)
#define m9  VECTOR_REGISTER(9)
#define m10 VECTOR_REGISTER(10)
#define m11 VECTOR_REGISTER(11)
#define m12 VECTOR_REGISTER(12)
#define m13 VECTOR_REGISTER(13)
#define m14 VECTOR_REGISTER(14)
#define m15 VECTOR_REGISTER(15)

#define CONSTANT(name) [rip + constants + name]

// A kernel's arguments. See structs.h.
#define args    rdi
#define scratch rsi
#define row     rdx
#define rows    rcx
#define column  r8
#define columns r9

// Compute the bytes in a scratch row of `floats`: they are rounded up to a multiple of 64, and 16 are added.
.macro scratch_stride result, floats
        lea     \result, [\floats + 63]
        and     \result, -64
        lea     \result, [4 * \result + 64]
.endm

// Apply `op` to each vector of 16 floats. It gets the vector's offset, and the register that holds those
// lanes of a sum.
.macro each_vector op
        \op     0, m14
#if VECTOR == 32
        \op     32, m15
#endif
.endm

.macro zero16
        vxorps  xmm14, xmm14, xmm14
        vxorps  xmm15, xmm15, xmm15
.endm

// xmm0 = the 16 lanes of each_vector's sum, joined by the one tree that every CPU uses: lane i takes in
// lane i + 8, then i + 4, i + 2 and i + 1. Doubles have half as many lanes. Clobbers m1 and m15.
.macro fold16 op=vaddps, doubles=0
#if VECTOR == 64
        vextractf64x4 ymm15, zmm14, 1
#endif
        \op     ymm0, ymm14, ymm15
        vextractf128 xmm1, ymm0, 1
        \op     xmm0, xmm0, xmm1
        vpermilps xmm1, xmm0, 0x4e
        \op     xmm0, xmm0, xmm1
    .if \doubles == 0
        vpermilps xmm1, xmm0, 0xb1
        \op     xmm0, xmm0, xmm1
    .endif
.endm

// `bits` = a bit for each lane in which `compare` holds between a and b. Clobbers m0 or k1.
.macro lanes_where bits, compare, a, b:vararg
#if VECTOR == 32
        \compare m0, \a, \b
        vmovmskps \bits, m0
#else
        \compare k1, \a, \b
        kmovw   \bits, k1
#endif
.endm

// Zero the lanes of x in which `compare` does not hold between a and b. Clobbers m1 or k1.
.macro keep_where x, compare, a, b
#if VECTOR == 32
        \compare m1, \a, \b
        vandps  \x, \x, m1
#else
        \compare k1, \a, \b
        vmovaps \x{k1}{z}, \x
#endif
.endm

// Make the Product at rsp go on from the sums that its `out` holds.
.macro continue_chains
        copy    rsp, Product_start, rsp, Product_out
        copy    rsp, Product_start_stride, rsp, Product_out_stride
.endm

// Move on to the block's next row, and go to `label` if there is one.
.macro next_row label
        inc     row
        dec     rows
        jnz     \label
.endm
