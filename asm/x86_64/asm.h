// What every x86-64 file starts from: Intel syntax, landing pads and System V stack frames.
#pragma once

#include "object.h"

        feature_note 0xc0000002, 3      // GNU_PROPERTY_X86_FEATURE_1_AND: IBT and shadow stacks
        .intel_syntax noprefix

.macro landing_pad
        endbr64
.endm

.macro save index, register
    .if \index < frame_saved
        push    \register
        .cfi_adjust_cfa_offset 8
        .cfi_rel_offset \register, 0
    .endif
.endm

.macro restore index, register
    .if \index < frame_saved
        pop     \register
        .cfi_adjust_cfa_offset -8
        .cfi_restore \register
    .endif
.endm

// Open a frame that keeps the first `saved` of rbx, rbp and r12-r15, and `locals` bytes at an aligned rsp.
.macro prologue saved=0, locals=0
        .set    frame_saved, \saved
        .set    frame_locals, ((\locals + 8 * \saved + 8 + 15) & -16) - 8 * \saved - 8
        save    0, rbx
        save    1, rbp
        save    2, r12
        save    3, r13
        save    4, r14
        save    5, r15
        sub     rsp, frame_locals
        .cfi_adjust_cfa_offset frame_locals
.endm

// Close the frame and return. It is a function's last instruction.
.macro epilogue
        add     rsp, frame_locals
        .cfi_adjust_cfa_offset -frame_locals
        restore 5, r15
        restore 4, r14
        restore 3, r13
        restore 2, r12
        restore 1, rbp
        restore 0, rbx
        ret
.endm

// Copy a 64-bit field from one structure to another, through rax.
.macro copy to, to_field, from, from_field
        mov     rax, [\from + \from_field]
        mov     [\to + \to_field], rax
.endm
