// What the matrix unit offers. The CPU must have SME2.
#include "arm64/sme2/streaming.h"

// uint64_t gpt2asm_vector_bytes_sme2(void)
//   Returns the length of this thread's vectors in streaming mode.
function vector_bytes_sme2, export=1
        rdsvl   x0, #1
        ret
endfunc

// Kernel gpt2asm_limit_fma_sme2, for the benchmark, does 8 outer products of 512 fp32 operations for each column
// of its block, with no loads or stores.
function limit_fma_sme2, export=1
        prologue vectors=1
        unless_usable L(return)
        enter_streaming x6
L(turn):
    .irp tile, 0, 1, 2, 3, 0, 1, 2, 3
        fmopa   za\tile\().s, p0/m, p0/m, z0.s, z1.s
    .endr
        subs    columns, columns, #1
        b.ne    L(turn)
        leave_streaming x6
L(return):
        epilogue
endfunc
