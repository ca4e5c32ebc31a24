// A caller that has data of its own in ZA, and a look at the state that a kernel leaves. The CPU must have SME.
#include "arm64/asm.h"

        .arch   armv8-a+sme

// Apply `op` to each vector of ZA, and to its place from `address` on.
.macro each_slice op, address
        rdsvl   x13, #1
        mov     w12, #0
1:      \op     za[w12, 0], [\address]
        add     \address, \address, x13
        add     w12, w12, #1
        cmp     w12, w13
        b.lo    1b
.endm

// void gpt2asm_hold_za(const void *data, void *lazy_block)
function hold_za, export=1
        smstart za
        each_slice ldr, x0
        msr     tpidr2_el0, x1
        ret
endfunc

// void *gpt2asm_release_za(void *data)
//   Returns TPIDR2_EL0, which is null if ZA was saved. Otherwise it copies ZA to `data`.
function release_za, export=1
        mrs     x1, tpidr2_el0
        cbz     x1, 2f
        each_slice str, x0
        msr     tpidr2_el0, xzr
        smstop  za
2:      mov     x0, x1
        ret
endfunc

// void gpt2asm_state_after(const uint64_t arguments[6], void *function, uint64_t state[2])
//   Calls the function with no flag set in FPSR, and stores FPSR and SVCR as it leaves them.
function state_after, export=1
        prologue saved=1
        mov     x16, x1
        mov     x19, x2
        ldp     x4, x5, [x0, #32]
        ldp     x2, x3, [x0, #16]
        ldp     x0, x1, [x0]
        msr     fpsr, xzr
        blr     x16
        mrs     x0, fpsr
        mrs     x1, svcr
        stp     x0, x1, [x19]
        epilogue
endfunc
