// AMX's peak, for the benchmark, with no loads or stores.
//
// For each column of its block, kernel gpt2asm_limit_fma_amx does 8 outer products of 512 fp32 operations.
// gpt2asm_limit_both_amx adds NEON's LIMIT_FLOPS between them.
#include "arm64/amx/amx.h"
#include "arm64/kernel.h"
#include "arm64/peak.h"

.macro peak_kernel name, with_neon
function \name, export=1
        begin_peak
        amx_set
1:
    .rept LIMIT_FLOPS / PEAK_ROUND_FLOPS
      .irp tile, 0, 1, 2, 3
        amx_fma32 \tile, \tile, \tile
      .endr
      .if \with_neon
        peak_round
      .endif
    .endr
        subs    columns, columns, #1
        b.ne    1b
        amx_clr
        epilogue
endfunc
.endm

        peak_kernel limit_fma_amx, 0
        peak_kernel limit_both_amx, 1
