// What every arm64 file starts from: the baseline architecture, landing pads and stack frames.
#pragma once

#include "object.h"

        .arch   armv8-a                 // a file that needs more says so, and dispatch guards it

// Apple reserves this register, so naming it is an error.
#define x18 x18_is_reserved
#define w18 w18_is_reserved

        feature_note 0xc0000000, 3      // GNU_PROPERTY_AARCH64_FEATURE_1_AND: BTI and PAC

// The hints below do nothing on CPUs without branch protection.
.macro landing_pad
        hint    #34                     // bti c
.endm

.macro sign_return_address
#ifndef __APPLE__
        hint    #25                     // paciasp
        .cfi_negate_ra_state
#endif
.endm

.macro authenticate_return_address
#ifndef __APPLE__
        hint    #29                     // autiasp
        .cfi_negate_ra_state
#endif
.endm

// The address of a symbol of this library.
.macro address_of reg, name
#ifdef __APPLE__
        adrp    \reg, \name@PAGE
        add     \reg, \reg, \name@PAGEOFF
#else
        adrp    \reg, \name
        add     \reg, \reg, :lo12:\name
#endif
.endm

// Apply `op` to each pair of callee-saved registers in the frame, with its distance below x29.
.macro each_saved_pair op
    .if frame_saved > 0
        \op     x19, x20, 16
    .endif
    .if frame_saved > 2
        \op     x21, x22, 32
    .endif
    .if frame_saved > 4
        \op     x23, x24, 48
    .endif
    .if frame_saved > 6
        \op     x25, x26, 64
    .endif
    .if frame_saved > 8
        \op     x27, x28, 80
    .endif
    .if frame_vectors
        \op     d8, d9, (8*frame_saved+16)
        \op     d10, d11, (8*frame_saved+32)
        \op     d12, d13, (8*frame_saved+48)
        \op     d14, d15, (8*frame_saved+64)
    .endif
.endm

.macro save_pair first, second, below
        stp     \second, \first, [x29, #-\below]
        .cfi_offset \first, -\below-8
        .cfi_offset \second, -\below-16
.endm

.macro restore_pair first, second, below
        ldp     \second, \first, [x29, #-\below]
.endm

// Open a frame that keeps `saved` registers from x19 up, d8-d15 if `vectors`, and `locals` bytes at sp.
.macro prologue saved=0, vectors=0, locals=0
        .set    frame_saved, (\saved + 1) & -2
        .set    frame_vectors, \vectors
        sign_return_address
        stp     x29, x30, [sp, #-16]!
        mov     x29, sp
        .cfi_def_cfa x29, 16
        .cfi_offset x30, -8
        .cfi_offset x29, -16
        sub     sp, sp, #8*frame_saved + 64*frame_vectors + ((\locals + 15) & -16)
        each_saved_pair save_pair
.endm

// Close the frame and return. It is a function's last instruction.
.macro epilogue
        each_saved_pair restore_pair
        mov     sp, x29
        ldp     x29, x30, [sp], #16
        .cfi_def_cfa sp, 0
        .cfi_restore x29
        .cfi_restore x30
        authenticate_return_address
        ret
.endm

// Give up several register names at once.
.macro unreq names:vararg
    .irp name, \names
        .unreq  \name
    .endr
.endm

// Put a 64-bit constant whose low half is zero, as many a double's is, in a general register.
.macro high_constant reg, bits
        movz    \reg, #(\bits >> 48) & 0xffff, lsl #48
        movk    \reg, #(\bits >> 32) & 0xffff, lsl #32
.endm
