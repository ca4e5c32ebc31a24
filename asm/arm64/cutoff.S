// The scalar part of pruning: where top-k and top-p cut a list of the largest weights. See prune.S.
//
// Both functions take the Sampler in x0, the list in x1 and its length in x2. The list has as much room again
// after it. They clobber x3-x9 and v0-v3.
#include "arm64/asm.h"
#include "arm64/fields.h"
#include "constants.h"

settings .req x0
list     .req x1
length   .req x2
index    .req x3
spare    .req x4                        // each pass moves the list here, and then the two change places
shift    .req w5                        // to the byte that this pass sorts by

// Load the weight at `index` into w6, and put its digit in x7.
.macro load_digit
        ldr     w6, [list, index, lsl #2]
        lsr     w7, w6, shift
        and     w7, w7, #255
.endm

.macro repeat_along_list label
        add     index, index, #1
        cmp     index, length
        b.lo    \label
.endm

// Sort a list that is not empty. Positive floats are in the same order as their bits, so this is a radix sort,
// from the lowest byte to the highest. Its time does not depend on the order that it finds. Preserves x0-x2 and d0.
// The frame holds an int32 for each value of a byte: first a count, and then the next place for that value.
function sort_descending
        prologue locals=4*256
        add     spare, list, length, lsl #2
        mov     shift, #0
L(pass):
        mov     index, #128
1:      subs    index, index, #1
        str     xzr, [sp, index, lsl #3]
        b.ne    1b
L(count):
        load_digit
        ldr     w8, [sp, x7, lsl #2]
        add     w8, w8, #1
        str     w8, [sp, x7, lsl #2]
        repeat_along_list L(count)

        mov     w6, #0
        mov     index, #255
L(place):                                       // the highest digit goes first
        ldr     w8, [sp, index, lsl #2]
        str     w6, [sp, index, lsl #2]
        add     w6, w6, w8
        subs    index, index, #1
        b.pl    L(place)

        mov     index, #0
L(move):
        load_digit
        ldr     w8, [sp, x7, lsl #2]
        str     w6, [spare, x8, lsl #2]
        add     w8, w8, #1
        str     w8, [sp, x7, lsl #2]
        repeat_along_list L(move)

        mov     x6, list
        mov     list, spare
        mov     spare, x6
        add     shift, shift, #8
        tbz     shift, #5, L(pass)
        epilogue
endfunc

        unreq   spare, shift
kept     .req x4
total    .req d0                        // and then the goal, and then the highest that it might be
doubt    .req d1                        // and then the lowest that the goal might be
sum      .req d2

// Add the next weight of the list to `into`.
.macro add_next into
        ldr     s3, [list, index, lsl #2]
        fcvt    d3, s3
        fadd    \into, \into, d3
        add     index, index, #1
.endm

// Returns in s0 the least weight that stays, and in x0 how many more weights equal it than may stay.
//
// Without top-k, top-p needs the sum of all the weights, most of which are not on the list. So d0 brings an
// estimate, which was added in another order; it is 0 if the list has every weight that counts. Both sums are within
// ids * 2^-53 of the truth, so the goal is certain to within ids * PRUNE_DOUBT. If the running sum ends in that
// range, or the list ends before it, x0 is -1.
function find_cutoff
        prologue
        cbz     length, L(in_doubt)
        bl      sort_descending
        load_fields kept, x5, settings, Sampler_top_k, Sampler_top_p
        sub     x6, kept, #1                    // a top_k of 0 becomes the highest number
        cmp     x6, length
        csel    kept, kept, length, lo
        cbz     x5, L(ties)

        ldr     x6, [settings, #Sampler_ids]
        ucvtf   doubt, x6
        high_constant x6, PRUNE_DOUBT
        fmov    d3, x6
        fmul    doubt, doubt, d3
        fcmp    total, #0.0
        b.ne    L(goal)
        movi    doubt, #0
        mov     index, #0
1:      add_next total
        cmp     index, kept
        b.lo    1b
L(goal):
        fmov    d3, x5
        fmul    total, total, d3
        fmul    d3, total, doubt
        fsub    doubt, total, d3
        fadd    total, total, d3
        movi    sum, #0
        mov     index, #0
1:      cmp     index, kept
        b.hs    L(in_doubt)
        add_next sum
        fcmp    sum, doubt
        b.mi    1b
        fcmp    sum, total
        b.mi    L(in_doubt)
        mov     kept, index

L(ties):
        sub     index, kept, #1
        ldr     s0, [list, index, lsl #2]
1:      add     index, index, #1
        cmp     index, length
        b.hs    2f
        ldr     s1, [list, index, lsl #2]
        fcmp    s1, s0
        b.eq    1b
2:      sub     x0, index, kept
        b       L(done)
L(in_doubt):
        mov     x0, #-1
L(done):
        epilogue
endfunc
