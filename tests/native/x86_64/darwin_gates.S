// The gates through which control enters and leaves the Intel Mac's library when tests/darwin/ has loaded it.
#ifdef __linux__

        .intel_syntax noprefix

#define GATES 256

// Gate n, which is 16 bytes long, goes to darwin_targets[n] by way of `path`.
.macro gates name, path
        .globl  \name
        .balign 16
\name:
        .set    gate, 0
    .rept GATES
        mov     r11d, offset gate
        jmp     1f
        .balign 16
        .set    gate, gate + 1
    .endr
1:      mov     rax, [rip + darwin_targets@GOTPCREL]
        mov     r11, [rax + 8 * r11]
        jmp     \path
.endm

        .bss
        .balign 8
        .globl  darwin_targets
darwin_targets:
        .zero   8 * GATES
        .size   darwin_targets, 8 * GATES

        .text
        gates   darwin_entrances, go_in
        gates   darwin_exits, go_out

// void *darwin_call(void *argument, void *(*function)(void *))
        .globl  darwin_call
darwin_call:
        mov     r11, rsi
go_in:
        jmp     r11

go_out:
        push    rbp
        mov     rbp, rsp
        test    rsp, 15
        jz      1f
        lea     rax, [rip + misaligned]
        mov     [rip + darwin_fault], rax
1:      and     rsp, -16
        call    r11
        leave
        ret

// Each of these calls the exit in rdi. The second breaks a rule.
.macro caller name, frame
        .globl  \name
\name:
        sub     rsp, \frame
        call    rdi
        add     rsp, \frame
        ret
.endm

        caller  darwin_behave, 8
        caller  darwin_misalign, 16

misaligned:
        .asciz  "the stack is not aligned to 16 bytes"

#endif
