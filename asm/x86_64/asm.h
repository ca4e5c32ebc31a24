// What every x86-64 file starts from: Intel syntax, landing pads and System V stack frames.
// The same code serves Windows, which has no red zone, so nothing is kept below rsp.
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
        unwind_push \register
    .endif
.endm

.macro restore index, register
    .if \index < frame_saved
        pop     \register
        unwind_release 8, \register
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
        .set    probed, 0               // Windows extends a stack by one page at a time, as each is touched.
    .rept frame_locals / 4096
        .set    probed, probed + 4096
        test    byte ptr [rsp - probed], 0
    .endr
    .if frame_locals
        sub     rsp, frame_locals
        unwind_allocate frame_locals
    .endif
        unwind_ready
.endm

// Close the frame and return. It is a function's last instruction.
.macro epilogue
    .if frame_locals
        add     rsp, frame_locals
        unwind_release frame_locals
    .endif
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
