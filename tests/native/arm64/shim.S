// The ABI shim for arm64. See ../shim.h.
#include "arm64/asm.h"
#include "../shim.h"

#define ODD_MODE     0x1c00000          // FPCR.FZ, and FPCR.RMode = toward zero
#define arguments    0                  // locals
#define callers_mode 8
#define given_mode   16

        .lcomm  saved_frame, 16         // sp and x29

// Set `flag` in x0 unless the registers are equal.
.macro expect found, wanted, flag
        cmp     \found, \wanted
        orr     x9, x0, #\flag
        csel    x0, x0, x9, eq
.endm

function checked_call, export=1
        prologue saved=10, vectors=1, locals=24
        mov     x16, x0
        mrs     x9, fpcr
        stp     x1, x9, [sp, #arguments]                // and callers_mode
        cbz     x2, 1f
        orr     x9, x9, #ODD_MODE
1:      str     x9, [sp, #given_mode]
        msr     fpcr, x9
        address_of x9, saved_frame
        mov     x10, sp
        stp     x10, x29, [x9]

        ldr     x17, =JUNK
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        dup     v\n\().2d, x17
    .endr
        ldr     x9, =PLANTED
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
        add     x10, x9, #\n
        mov     v\n\().d[0], x10
    .endr
    .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
        add     x\n, x9, #\n
    .endr
    .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        mov     x\n, x17
    .endr
        ldp     x4, x5, [x1, #32]
        ldp     x2, x3, [x1, #16]
        ldp     x0, x1, [x1]
        blr     x16

        mov     x1, x0
        mov     x0, #0
        ldr     x2, =PLANTED
    .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
        add     x3, x2, #\n
        expect  x\n, x3, SPOILT_GENERAL
    .endr
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
        add     x3, x2, #\n
        fmov    x4, d\n
        expect  x4, x3, SPOILT_VECTOR
    .endr
        address_of x2, saved_frame
        ldp     x3, x29, [x2]
        expect  sp, x3, SPOILT_STACK
        mov     sp, x3
        mrs     x2, fpcr
        ldr     x3, [sp, #given_mode]
        expect  x2, x3, SPOILT_CONTROL
        ldp     x2, x3, [sp, #arguments]                // and callers_mode
        str     x1, [x2]
        msr     fpcr, x3
        epilogue
endfunc

function round_upward
        mov     x0, #0x400000
        msr     fpcr, x0
        ret
endfunc

const offenders, export=1, pointers=1
    .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
        offender SPOILT_GENERAL, mov x\n, xzr
    .endr
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
        offender SPOILT_VECTOR, fmov d\n, xzr
    .endr
        offender SPOILT_STACK, sub sp, sp, #16
        .quad   round_upward, SPOILT_CONTROL
        .quad   0
