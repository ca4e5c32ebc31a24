// The instructions of Apple's matrix unit. Apple publishes none of this; Peter Cawley's corsix/amx does.
//
// X and Y are eight registers of 64 bytes each, and Z is 64 rows of 64 bytes. An instruction names one general
// register, here by its number, which holds a 64-bit operand. Only what is the same from M1 to M4 is used.
#pragma once

#include "arm64/asm.h"

#define AMX_LDX   0
#define AMX_LDY   1
#define AMX_STX   2
#define AMX_STY   3
#define AMX_LDZ   4
#define AMX_STZ   5
#define AMX_FMA32 12
#define AMX_FMA16 15
#define AMX_POWER 17

// The operand of a load or a store is an address, with these fields in its top bits.
#define AMX_INDEX 56                    // the shift of the register's or the row's number
#define AMX_PAIR  (1 << 62)             // move two registers, at an address that must be a multiple of 128

.macro amx op, register
        .inst   0x00201000 | (\op << 5) | \register
.endm

// The unit is turned on for one thread at a time. amx_set and amx_clr do not nest, and no call may lie
// between them.
.macro amx_power off
        nop
        nop
        nop
        amx     AMX_POWER, \off
.endm

.macro amx_set
        amx_power 0
.endm

.macro amx_clr
        amx_power 1
.endm

// Z[4j + tile][i] += X<x>[i] * Y<y>[j], for 16 x 16 floats. Clobbers x17.
.macro amx_fma32 tile, x, y
        mov     x17, #((\x) << 16) | ((\tile) << 20)     // the offset of X, 64 x, lies at bit 10
        add     x17, x17, #64 * (\y)
        amx     AMX_FMA32, 17
.endm

// Z[2j + i % 2][i / 2] += X<n>[i] * Y<n>[j], for 32 x 32 halves with fp32 sums. Clobbers x17.
.macro amx_fma16_wide n
        mov     x17, #1 << 62
        movk    x17, #64 * (\n)
        movk    x17, #\n, lsl #16
        amx     AMX_FMA16, 17
.endm
