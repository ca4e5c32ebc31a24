// The ABI shim for x86-64 (System V), which needs AVX. See ../shim.h.
// No vector register is callee-saved. "Control" is MXCSR's control bits and the direction flag.
#include "object.h"
#include "../shim.h"

        .intel_syntax noprefix

#define ODD_MODE     0xe040             // MXCSR's FTZ, rounding toward zero, and DAZ
#define CONTROL_BITS 0xffc0
#define DIRECTION    0x400              // in RFLAGS
#define AVX512_STATE 0xe0               // in XCR0
#define arguments    0                  // locals
#define callers_mode 8
#define given_mode   12
#define found_mode   16
#define LOCALS       24

        .lcomm  saved_stack, 8

.macro landing_pad
        endbr64
.endm

// Set `bit` in eax unless the last comparison found equality.
.macro expect bit
        je      1f
        or      eax, \bit
1:
.endm

function checked_call, export=1
    .irp saved, rbx, rbp, r12, r13, r14, r15
        push    \saved
    .endr
        sub     rsp, LOCALS
        mov     [rip + saved_stack], rsp
        mov     [rsp + arguments], rsi
        mov     r11, rdi
        stmxcsr [rsp + callers_mode]
        mov     eax, [rsp + callers_mode]
        test    rdx, rdx
        jz      1f
        or      eax, ODD_MODE
1:      mov     [rsp + given_mode], eax
        ldmxcsr [rsp + given_mode]

    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        vbroadcastsd ymm\n, qword ptr [rip + junk]
    .endr
        xor     ecx, ecx
        xgetbv
        test    eax, AVX512_STATE
        jz      1f
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        vbroadcastsd zmm\n, qword ptr [rip + junk]
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
        kmovw   k\n, word ptr [rip + junk]
    .endr
1:      movabs  rax, PLANTED
    .irp saved, rbx, rbp, r12, r13, r14, r15
        inc     rax
        mov     \saved, rax
    .endr
        mov     rax, [rip + junk]
        mov     r10, rax
        mov     rdi, [rsi]
        mov     rdx, [rsi + 16]
        mov     rcx, [rsi + 24]
        mov     r8, [rsi + 32]
        mov     r9, [rsi + 40]
        mov     rsi, [rsi + 8]
        call    r11

        mov     rdi, rax
        xor     eax, eax
        movabs  rcx, PLANTED
    .irp saved, rbx, rbp, r12, r13, r14, r15
        inc     rcx
        cmp     \saved, rcx
        expect  SPOILT_GENERAL
    .endr
        cmp     rsp, [rip + saved_stack]
        expect  SPOILT_STACK
        mov     rsp, [rip + saved_stack]
        stmxcsr [rsp + found_mode]
        mov     ecx, [rsp + found_mode]
        xor     ecx, [rsp + given_mode]
        test    ecx, CONTROL_BITS
        expect  SPOILT_CONTROL
        pushfq
        pop     rcx
        test    ecx, DIRECTION
        expect  SPOILT_CONTROL

        cld
        vzeroupper
        ldmxcsr [rsp + callers_mode]
        mov     rcx, [rsp + arguments]
        mov     [rcx], rdi
        add     rsp, LOCALS
    .irp saved, r15, r14, r13, r12, rbp, rbx
        pop     \saved
    .endr
        ret
endfunc

const junk
        .quad   JUNK
upward: .long   0x5f80                  // MXCSR's default, but rounding up

const offenders, export=1, pointers=1
    .irp saved, rbx, rbp, r12, r13, r14, r15
        offender SPOILT_GENERAL, inc \saved
    .endr
        offender SPOILT_STACK, push qword ptr [rsp]
        offender SPOILT_CONTROL, ldmxcsr [rip + upward]
        offender SPOILT_CONTROL, std
        .quad   0
