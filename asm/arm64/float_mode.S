// The calling thread's floating-point mode, so that Python can do its own arithmetic in the default one.
// A mode is the value of FPCR, and the default mode is 0.
#include "arm64/asm.h"

// uint64_t gpt2asm_get_float_mode(void)
function get_float_mode, export=1
        mrs     x0, fpcr
        ret
endfunc

// void gpt2asm_set_float_mode(uint64_t mode)
function set_float_mode, export=1
        msr     fpcr, x0
        ret
endfunc
