// Lets Python try single AMX instructions, in a child process, before any kernel relies on them.
//
// void gpt2asm_amx_execute(const uint64_t (*program)[2], size_t count)
//   Turns the unit on, runs each (op, operand) of the program, and turns it off. It skips any op that
//   amx.h does not name. Where there is no unit, it raises SIGILL.
#include "arm64/amx/amx.h"

program .req x0
count   .req x1

function amx_execute, export=1
        amx_set
        cbz     count, L(finished)
L(next):
        ldp     x16, x17, [program], #16
    .irp op, AMX_LDX, AMX_LDY, AMX_STX, AMX_STY, AMX_LDZ, AMX_STZ, AMX_FMA32, AMX_FMA16
        cmp     x16, #\op
        b.ne    1f
        amx     \op, 17
1:
    .endr
        subs    count, count, #1
        b.ne    L(next)
L(finished):
        amx_clr
        ret
endfunc
