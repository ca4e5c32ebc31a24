// The ABI shim for Windows, which needs AVX. See ../shim.h. It takes seven arguments, for gpt2asm_enter_library.
// "Control" is MXCSR's control bits and the direction flag.
#include "x86_64/asm.h"
#include "../shim.h"

#define ODD_MODE     0xe040             // MXCSR's FTZ, rounding toward zero, and DAZ
#define CONTROL_BITS 0xffc0
#define DIRECTION    0x400              // in RFLAGS
#define arguments    56                 // locals, after the room for the callee's seven arguments
#define callers_mode 64
#define given_mode   68
#define found_mode   72
#define VECTORS      80
#define LOCALS       (VECTORS + 16 * 10 + 8)

#define KEPT         rbx, rbp, rsi, rdi, r12, r13, r14, r15
#define KEPT_VECTORS 6, 7, 8, 9, 10, 11, 12, 13, 14, 15

        .lcomm  saved_stack, 8

// Set `bit` in eax unless the last comparison found equality.
.macro expect bit
        je      1f
        or      eax, \bit
1:
.endm

function checked_call, export=1
    .irp saved, KEPT
        push    \saved
        unwind_push \saved
    .endr
        sub     rsp, LOCALS
        unwind_allocate LOCALS
        unwind_ready
        mov     [rip + saved_stack], rsp
        mov     [rsp + arguments], rdx
        mov     r11, rcx
        stmxcsr [rsp + callers_mode]
        mov     eax, [rsp + callers_mode]
        test    r8, r8
        jz      1f
        or      eax, ODD_MODE
1:      mov     [rsp + given_mode], eax
        ldmxcsr [rsp + given_mode]

    .irp n, KEPT_VECTORS
        movaps  [rsp + VECTORS + 16 * (\n - 6)], xmm\n
        movaps  xmm\n, [rip + patterns + 16 * (\n - 6)]
    .endr
    .irp n, 4, 5, 6
        mov     rax, [rdx + 8 * \n]
        mov     [rsp + 8 * \n], rax
    .endr
        movabs  rax, PLANTED
    .irp saved, KEPT
        inc     rax
        mov     \saved, rax
    .endr
        mov     rcx, [rdx]
        mov     r8, [rdx + 16]
        mov     r9, [rdx + 24]
        mov     rdx, [rdx + 8]
        call    r11

        mov     r8, rax
        xor     eax, eax
        movabs  rcx, PLANTED
    .irp saved, KEPT
        inc     rcx
        cmp     \saved, rcx
        expect  SPOILT_GENERAL
    .endr
    .irp n, KEPT_VECTORS
        vpxor   xmm0, xmm\n, [rip + patterns + 16 * (\n - 6)]
        vptest  xmm0, xmm0
        expect  SPOILT_VECTOR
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
        ldmxcsr [rsp + callers_mode]
        mov     rcx, [rsp + arguments]
        mov     [rcx], r8
    .irp n, KEPT_VECTORS
        movaps  xmm\n, [rsp + VECTORS + 16 * (\n - 6)]
    .endr
        add     rsp, LOCALS
    .irp saved, r15, r14, r13, r12, rdi, rsi, rbp, rbx
        pop     \saved
    .endr
        ret
endfunc

// uint64_t gpt2asm_large_frame(void)
//   Writes at the far end of a frame of many pages, which faults on a new thread unless `prologue` has probed them.
function large_frame, export=1
        prologue locals=20*4096
        mov     qword ptr [rsp], 1
        mov     rax, [rsp]
        epilogue
endfunc

// uint64_t gpt2asm_system_v(a, b, c, d, e, f)
//   Returns its arguments as hexadecimal digits, and spoils all that System V's convention lets it.
function system_v, export=1
        mov     rax, r9
    .irp argument, r8, rcx, rdx, rsi, rdi
        shl     rax, 4
        add     rax, \argument
        mov     \argument, -1
    .endr
        vzeroall
        ret
endfunc

// The compiler calls this before it opens a frame of rax bytes. It may change no register.
function ___chkstk_ms
        prologue saved=2
        mov     rbx, rsp
        mov     rbp, rax
1:      sub     rbx, 4096
        test    byte ptr [rbx], 0
        sub     rbp, 4096
        jg      1b
        epilogue
endfunc

const patterns
    .irp n, KEPT_VECTORS
        .quad   PLANTED + 16 + \n, PLANTED + 32 + \n
    .endr
upward: .long   0x5f80                  // MXCSR's default, but rounding up

const offenders, export=1, pointers=1
    .irp saved, KEPT
        offender SPOILT_GENERAL, inc \saved
    .endr
    .irp n, KEPT_VECTORS
        offender SPOILT_VECTOR, movq xmm\n, xmm\n       // which clears its upper half
    .endr
        offender SPOILT_STACK, push qword ptr [rsp]
        offender SPOILT_CONTROL, ldmxcsr [rip + upward]
        offender SPOILT_CONTROL, std
        .quad   0
