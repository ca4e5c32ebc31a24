// Sampling, in two kernels with Sampler arguments. Between them, prune.S may set some weights to 0.
//
// gpt2asm_weigh_neon, for each row of the block:
//   tokens[r] = the lowest id with the largest logit, or -1 if a logit is a NaN or +infinity
//   logits[r][id] = exp((logits[r][id] - largest) * scale), and 0 up to the next multiple of 16
//   Relative error: that of exp in constants.h, plus 2^-23 times the size of its argument.
//
// gpt2asm_draw_neon, with total = the sum of those weights over 16 lanes:
//   tokens[r] = the first id at which the running sum of weight / total exceeds coins[r], or else the last
//   id with any weight. The sum is sequential, as llm.c's is. It is -1 if the total is a NaN.
//   Weights of 0 change nothing, so it leaps over whole groups of them.
//   Error of the running sum: at most (1.1 ids + 6) * 2^-24.
#include "arm64/kernel.h"

values  .req x0                         // the arguments and result of softmax.S
count   .req x1
found   .req x15
stride  .req x6
coins   .req x7
tokens  .req x8
id      .req x9

.macro load_settings
        load_fields coins, tokens, args, Sampler_coins, Sampler_tokens
        load_fields stride, count, args, Sampler_stride, Sampler_ids
        ldr     values, [args, #Sampler_logits]
        madd    values, row, stride, values
.endm

.macro next_row label
        add     values, values, stride
        add     row, row, #1
        subs    rows, rows, #1
        b.ne    \label
.endm

function weigh_neon, export=1
        prologue vectors=1
        ldr     s8, [args, #Sampler_scale]
        load_settings
L(weigh_row):
        bl      row_maximum
        bl      row_find
        mov     id, found
        bl      row_exponentials
        fcmp    s0, s0
        csinv   id, id, xzr, vc
        str     id, [tokens, row, lsl #3]
        next_row L(weigh_row)
        epilogue
endfunc

function draw_neon, export=1
        load_settings
L(draw_row):
        zero16  4, 5, 6, 7
        mov     id, #0
L(total):
        add     x10, values, id, lsl #2
        load16  0, 1, 2, 3, x10
        fadd    v4.4s, v4.4s, v0.4s
        fadd    v5.4s, v5.4s, v1.4s
        fadd    v6.4s, v6.4s, v2.4s
        fadd    v7.4s, v7.4s, v3.4s
        add     id, id, #16
        cmp     id, count
        b.lo    L(total)
        fold16  4, 5, 6, 7
        mov     x11, #-1                        // the last id with any weight
        fcmp    s0, s0
        b.vs    L(drawn)

        ldr     s1, [coins, row, lsl #2]
        movi    d2, #0                          // the running sum
        mov     id, #0
L(group):
        add     x10, values, id, lsl #2
        load16  4, 5, 6, 7, x10
        orr     v4.16b, v4.16b, v5.16b
        orr     v6.16b, v6.16b, v7.16b
        orr     v4.16b, v4.16b, v6.16b
        umaxp   v4.4s, v4.4s, v4.4s
        fmov    x12, d4
        add     x10, id, #16                    // the next group
        cbz     x12, L(next_group)
L(run):
        ldr     s3, [values, id, lsl #2]
        fcmp    s3, #0.0
        csel    x11, id, x11, gt
        fdiv    s3, s3, s0
        fadd    s2, s2, s3
        fcmp    s2, s1
        b.gt    L(drawn)
        add     id, id, #1
        cmp     id, x10
        b.lo    L(run)
L(next_group):
        mov     id, x10
        cmp     id, count
        b.lo    L(group)
L(drawn):
        str     x11, [tokens, row, lsl #3]
        next_row L(draw_row)
        ret
endfunc
