// One block of a linear layer on SME2's matrix unit, in fp32 or in int8. block.h has the operands' forms.
//
// Kernels gpt2asm_matmul_f32_sme2 and gpt2asm_matmul_int8_sme2, with Matmul arguments, leave in the scratch what
// gpt2asm_matmul_neon does, with the columns rounded up to 32. The bits are NEON's: each fp32 sum is one chain of
// fused multiply-adds from its bias, and int8's sums are exact.
//
// An outer product adds 16 rows x 16 channels to one of ZA's four tiles. The unit reaches its peak only with all four
// in rotation, so they are laid out in one of two ways:
//
//   a square, for a whole band                 a strip, for a last band of up to 16 rows
//
//                 panel 0  panel 1                          panel 0  panel 1  panel 2  panel 3
//     rows  0-15    za0      za1                 rows 0-15    za0      za1      za2      za3
//     rows 16-31    za2      za3
//
// A square loads one vector for each outer product, and a strip loads 1.25. The tiles are interleaved in ZA, so
// its vectors 4r to 4r + 3 are row r of each, and one instruction moves all four.
#include "arm64/sme2/block.h"
#include "arm64/sme2/feeders.h"
#include "arm64/sme2/streaming.h"

inputs    .req x11                      // the cursor in the band
slice     .req w12                      // one of ZA's vectors
panel0    .req x14                      // the cursors in the panels
panel1    .req x15
panel2    .req x16
panel3    .req x17
left      .req x19                      // bytes of each panel
band      .req x20
band_sums .req x21                      // where the sums of the band's first row go
rows_left .req x22                      // from this band on
done      .req x23                      // columns of this band
coming    .req x24                      // the weights to prefetch next
pace      .req x25
status    .req x26
lease     .req x27

#define TURN 256                        // bytes of each panel in one turn of a loop: four words of depth

.macro outer_product tile, from_rows, from_channels
    .if on_bytes
        smopa   za\tile\().s, p0/m, p0/m, z\from_rows\().b, z\from_channels\().b
    .else
        fmopa   za\tile\().s, p0/m, p0/m, z\from_rows\().s, z\from_channels\().s
    .endif
.endm

.macro load_turn first, last, panel
        ld1w    {z\first\().s - z\last\().s}, pn8/z, [\panel]
        add     \panel, \panel, #TURN
.endm

// While the unit works, the core has little to do but ask for the weights of this thread's likely next item.
// The pace is such that the block's bands together get through them once.
.macro plan_prefetches
        add     x13, columns, #15
        lsr     x13, x13, #4
        mul     x13, x13, panel_stride
        ldr     x14, [args, #Matmul_threads]
        madd    coming, x13, x14, weights
        add     x13, rows, #31
        lsr     x13, x13, #5
        mov     pace, #TURN / 2
        udiv    pace, pace, x13
.endm

.macro prefetch_for panels
    .rept 2 * \panels
        prfm    pldl2keep, [coming]
        add     coming, coming, pace
    .endr
.endm

// Clear the tiles, or in fp32 fill them with the biases of so many panels.
.macro begin_tiles panels
    .if on_bytes
        zero    {za}
    .else
        add     x13, bias, done, lsl #2
        ld1w    {z0.s - z1.s}, pn8/z, [x13]
        ld1w    {z2.s - z3.s}, pn8/z, [x13, #\panels - 2, mul vl]
        mov     slice, #0
9:      mova    za0h.b[slice, 0:3], {z0.b - z3.b}
        add     slice, slice, #4
        tbz     slice, #6, 9b
    .endif
.endm

.macro next_turn label
        add     inputs, inputs, #2 * TURN
        subs    left, left, #TURN
        b.ne    \label
.endm

// Run `store_row` on row r of the four tiles, which is in z0-z3, for as long as the block has that row.
// x13 is where its sums go, and x14 counts the block's rows from it on.
.macro store_tiles store_row, panels
        add     x13, band_sums, done, lsl #2
        mov     x14, rows_left
        mov     slice, #0
7:      mova    {z0.b - z3.b}, za0h.b[slice, 0:3]
        \store_row
        add     x13, x13, sum_stride
        add     slice, slice, #4
        subs    x14, x14, #1
        b.eq    9f
        tbz     slice, #6, 7b
9:      add     done, done, #16 * \panels
.endm

.macro square_word upper, lower, first, second
        outer_product 0, \upper, \first
        outer_product 1, \upper, \second
        outer_product 2, \lower, \first
        outer_product 3, \lower, \second
.endm

.macro store_square_row
        st1w    {z0.s - z1.s}, pn8, [x13]
        cmp     x14, #16
        b.ls    8f
        add     x15, x13, sum_stride, lsl #4
        st1w    {z2.s - z3.s}, pn8, [x15]
8:
.endm

.macro square
        begin_tiles 2
        .p2align 4
6:      prefetch_for 2
        load_turn 0, 3, panel0
        load_turn 4, 7, panel1
        ld1w    {z16.s - z19.s}, pn8/z, [inputs]
        ld1w    {z20.s - z23.s}, pn8/z, [inputs, #4, mul vl]
        square_word 16, 17, 0, 4
        square_word 18, 19, 1, 5
        square_word 20, 21, 2, 6
        square_word 22, 23, 3, 7
        next_turn 6b
        store_tiles store_square_row, 2
.endm

.macro strip_word word, upper, first, second, third, fourth
        ld1w    {z\upper\().s}, p0/z, [inputs, #2 * \word, mul vl]
        outer_product 0, \upper, \first
        outer_product 1, \upper, \second
        outer_product 2, \upper, \third
        outer_product 3, \upper, \fourth
.endm

.macro store_strip_row
        st1w    {z0.s - z3.s}, pn8, [x13]
.endm

.macro strip
        add     panel2, panel1, panel_stride
        add     panel3, panel2, panel_stride
        begin_tiles 4
        .p2align 4
6:      prefetch_for 4
        load_turn 0, 3, panel0
        load_turn 4, 7, panel1
        load_turn 24, 27, panel2
        load_turn 28, 31, panel3
        strip_word 0, 16, 0, 4, 24, 28
        strip_word 1, 17, 1, 5, 25, 29
        strip_word 2, 18, 2, 6, 26, 30
        strip_word 3, 19, 3, 7, 27, 31
        next_turn 6b
        store_tiles store_strip_row, 4
.endm

.macro matmul name, bytes, weight_bits, stand_in
        .set    on_bytes, \bytes
function \name, export=1
        prologue saved=9, vectors=1
        find_block \weight_bits
        unless_usable L(stand_in_\name)
        plan_prefetches
        mov     band, first_band
        mov     band_sums, scratch
        mov     rows_left, rows
        take_lease lease
        enter_streaming status

L(band_\name):
        mov     done, #0
L(tiles_\name):
        mov     inputs, band
        mov     left, length
        lsr     x13, done, #4
        madd    panel0, x13, panel_stride, weights
        add     panel1, panel0, panel_stride
        add     x13, done, #32
        cmp     rows_left, #16
        ccmp    x13, columns, #2, ls            // A strip needs more than a square's columns.
        b.lo    L(strip_\name)
        square
        b       L(next_tiles_\name)
L(strip_\name):
        strip
L(next_tiles_\name):
        cmp     done, columns
        b.lo    L(tiles_\name)
        add     band, band, band_stride
        add     band_sums, band_sums, sum_stride, lsl #5
        subs    rows_left, rows_left, #32
        b.gt    L(band_\name)

        leave_streaming status
        end_lease lease
        b       L(summed_\name)
L(stand_in_\name):
        bl      \stand_in
L(summed_\name):
    .if on_bytes
        bl      dequantise_block
    .endif
        epilogue
endfunc
.endm

        matmul  matmul_f32_sme2, 0, 6, stand_in_f32_neon
        matmul  matmul_int8_sme2, 1, 4, stand_in_int8_dot_neon
