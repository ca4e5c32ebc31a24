// The gates through which control enters and leaves the macOS library when tests/darwin/ has loaded it.
// Inside, x18 holds a mark, which must still be there at every way out.
#ifndef __APPLE__

#define GATES 256
#define MARK  0x1818

.macro fault_unless condition, message
        b.\condition 1f
        adr     x9, \message
        adrp    x10, darwin_fault
        str     x9, [x10, :lo12:darwin_fault]
1:
.endm

.macro check_mark
        mov     x9, #MARK
        cmp     x18, x9
        fault_unless eq, x18_changed
.endm

// Gate n, which is 16 bytes long, goes to darwin_targets[n] by way of `path`.
.macro gates name, path
        .globl  \name
        .balign 16
\name:
        .set    gate, 0
    .rept GATES
        mov     x17, #gate
        b       1f
        .balign 16
        .set    gate, gate + 1
    .endr
1:      adrp    x16, :got:darwin_targets
        ldr     x16, [x16, :got_lo12:darwin_targets]
        ldr     x16, [x16, x17, lsl #3]
        b       \path
.endm

        .bss
        .balign 8
        .globl  darwin_targets
darwin_targets:
        .zero   8 * GATES
        .size   darwin_targets, 8 * GATES

        .text
        gates   darwin_entrances, enter
        gates   darwin_exits, leave

// void *darwin_call(void *argument, void *(*function)(void *))
        .globl  darwin_call
darwin_call:
        mov     x16, x1
enter:
        str     x30, [sp, #-16]!
        mov     x18, #MARK
        blr     x16
        check_mark
        ldr     x30, [sp], #16
        ret

leave:
        check_mark
        mov     x11, sp
        tst     x11, #15
        fault_unless eq, misaligned
        and     sp, x11, #-16
        stp     x11, x30, [sp, #-16]!
        blr     x16
        ldp     x11, x30, [sp]
        mov     sp, x11
        mov     x18, #MARK                      // Linux code is free to use it
        ret

// Each of these calls the exit in x0. All but the first break a rule.
.macro caller name, before, after
        .globl  \name
\name:
        str     x30, [sp, #-16]!
        \before
        blr     x0
        \after
        ldr     x30, [sp], #16
        ret
.endm

        caller  darwin_behave, nop, nop
        caller  darwin_misalign, "sub sp, sp, #8", "add sp, sp, #8"
        caller  darwin_spoil_x18_first, "mov x18, #0", nop
        caller  darwin_spoil_x18_last, nop, "mov x18, #0"

x18_changed:
        .asciz  "x18 was changed"
        .balign 4
misaligned:
        .asciz  "the stack is not aligned to 16 bytes"

#endif
