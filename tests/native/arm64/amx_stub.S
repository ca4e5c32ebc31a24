// The AMX model's assembly: the way from a patched site to amx_step, and every word for the tests to try.
#ifndef __APPLE__

        .text

// amx_trap.c copies this for each site, as its Stub. The frame steps over Darwin's red zone.
        .globl  amx_stub
        .hidden amx_stub
        .p2align 3
amx_stub:
        sub     sp, sp, #160
        stp     x0, x1, [sp]
        str     x30, [sp, #16]
        mov     x1, x0                  // read_operand: the site's register replaces x0
        ldr     w0, 1f
        ldr     x30, 2f
        blr     x30
        ldp     x0, x1, [sp]
        ldr     x30, [sp, #16]
        add     sp, sp, #160
        .word   0                       // go_back
1:      .word   0                       // word
2:      .quad   0                       // gate

.macro each_register move
    .irp n, 2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18
        \move x\n, [sp, #8*\n]
    .endr
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        \move q\n, [sp, #160+16*\n]
    .endr
.endm

// amx_step, keeping the flags and every register that the stub does not.
        .globl  amx_gate
        .hidden amx_gate
amx_gate:
        sub     sp, sp, #672
        each_register str
        mrs     x2, nzcv
        stp     x2, x30, [sp]
        bl      amx_step
        ldp     x2, x30, [sp]
        msr     nzcv, x2
        each_register ldr
        add     sp, sp, #672
        ret

// Functions of 8 bytes, void (uint64_t operand): one for each op with register 0, and then clr, op 17 with an
// immediate of 2, and an undefined word that is not AMX's.
        .globl  amx_model_words
amx_model_words:
    .set op, 0
    .rept 32
        .inst   0x00201000 | (op << 5)
        ret
    .set op, op + 1
    .endr
    .irp word, 0x00201221, 0x00201222, 0
        .inst   \word
        ret
    .endr

#endif
