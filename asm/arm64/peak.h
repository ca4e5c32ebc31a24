// A round of independent multiply-adds, enough to fill four pipes with a latency of up to six.
#pragma once

#define PEAK_ROUND_FLOPS (24 * 8)

.macro each_peak_sum op, operands:vararg
    .irp sum, v0.4s, v1.4s, v2.4s, v3.4s, v4.4s, v5.4s, v6.4s, v7.4s, v16.4s, v17.4s, v18.4s, v19.4s
        \op     \sum, \operands
    .endr
    .irp sum, v20.4s, v21.4s, v22.4s, v23.4s, v24.4s, v25.4s, v26.4s, v27.4s, v28.4s, v29.4s, v30.4s, v31.4s
        \op     \sum, \operands
    .endr
.endm

// Zero the 24 sums and the factor in v8. The caller expects v8 to be preserved, so this opens a frame.
.macro begin_peak
        prologue vectors=1
        movi    v8.4s, #0
        each_peak_sum movi, #0
.endm

.macro peak_round
        each_peak_sum fmla, v8.4s, v8.4s
.endm
