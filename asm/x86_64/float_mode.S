// The calling thread's floating-point mode, so that Python can do its own arithmetic in the default one.
// A mode is the control bits of MXCSR that differ from their defaults, so the default mode is 0.
#include "x86_64/pool.h"

#define STATUS_FLAGS 0x3f

// uint64_t gpt2asm_get_float_mode(void)
function get_float_mode, export=1
        prologue locals=4
        stmxcsr [rsp]
        mov     eax, [rsp]
        and     eax, ~STATUS_FLAGS
        xor     eax, DEFAULT_MXCSR
        epilogue
endfunc

// void gpt2asm_set_float_mode(uint64_t mode)
function set_float_mode, export=1
        prologue locals=4
        stmxcsr [rsp]
        and     dword ptr [rsp], STATUS_FLAGS
        xor     edi, DEFAULT_MXCSR
        or      [rsp], edi
        ldmxcsr [rsp]
        epilogue
endfunc
