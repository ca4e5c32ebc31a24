// The fp16 matmul on AMX, with NEON beside it if asked. block.h has its arguments.
//
// Kernel gpt2asm_matmul_f16_amx. A strip is [k][32] halves.
//
// AMX's strips hold their channels in the order 0, 16, 1, 17, ..., so that each row of Z comes out as 16
// consecutive channels. Their sums are the fp32 chains of wide fp16.
//
// A thread that feeds AMX mostly waits, so `mix` percent of the strips go to NEON (see mix.h), whose
// instructions lie between AMX's. Those strips are in plain order, and their sums are the narrow fp16 of
// tiles_narrow.S. NEON's tile is 6 x 32, in v8-v31, and reads its six inputs from the same transposed band.
//
// Each unit walks its own strips. A turn is 32 k for AMX and one chain of 64 for NEON, which at 25% ends both
// walks together. When one has finished, the other goes on alone.
#include "arm64/amx/block.h"
#include "arm64/amx/mix.h"

        .arch   armv8.2-a+fp16

mix          .req x19
neon_strip   .req x20
neon_row     .req x21                   // counted from the block's first
neon_rows    .req x22                   // of the six, how many are real
neon_weights .req x23
neon_inputs  .req x24
neon_left    .req x25                   // like `left`, it is 0 when the walk is over

// Apply `op` to each row of NEON's tile.
.macro each_neon_row op
        \op     0, 8, 9, 10, 11
        \op     1, 12, 13, 14, 15
        \op     2, 16, 17, 18, 19
        \op     3, 20, 21, 22, 23
        \op     4, 24, 25, 26, 27
        \op     5, 28, 29, 30, 31
.endm

.macro begin_chain lane, a, b, c, d
    .irp sum, v\a\().8h, v\b\().8h, v\c\().8h, v\d\().8h
        movi    \sum, #0x80, lsl #8             // -0, so that the first term is just its product
    .endr
.endm

.macro multiply_add lane, a, b, c, d
        fmla    v\a\().8h, v4.8h, v0.h[\lane]
        fmla    v\b\().8h, v5.8h, v0.h[\lane]
        fmla    v\c\().8h, v6.8h, v0.h[\lane]
        fmla    v\d\().8h, v7.8h, v0.h[\lane]
.endm

.macro fold_eight chains, offset
        ldp     q0, q1, [x13, #\offset]
        fcvtl   v2.4s, v\chains\().4h
        fcvtl2  v3.4s, v\chains\().8h
        fadd    v0.4s, v0.4s, v2.4s
        fadd    v1.4s, v1.4s, v3.4s
        stp     q0, q1, [x13, #\offset]
.endm

.macro fold_row lane, a, b, c, d
        cmp     neon_rows, #\lane
        b.ls    L(folded)
        fold_eight \a, 0
        fold_eight \b, 32
        fold_eight \c, 64
        fold_eight \d, 96
        add     x13, x13, sum_stride
.endm

// Do one turn of the loop over the depth, for AMX, for NEON or for both.
.macro turn with_amx, with_neon
    .if \with_neon
        each_neon_row begin_chain
    .endif
        mov     x14, #4
1:
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
      .if \with_amx
        .if \n % 2 == 0
        prfm    pldl2keep, [weights, #AMX_AHEAD+64*\n]
        load_pair AMX_LDX, \n, weights, 64*\n
        load_pair AMX_LDY, \n, inputs, 64*\n
        .endif
        amx_fma16_wide \n
      .endif
      .if \with_neon
        prfm    pldl2keep, [neon_weights, #AMX_AHEAD]
        .rept 2
        ldr     q0, [neon_inputs], #64
        ld1     {v4.8h, v5.8h, v6.8h, v7.8h}, [neon_weights], #64
        each_neon_row multiply_add
        .endr
      .endif
    .endr
    .if \with_amx
        add     weights, weights, #512
        add     inputs, inputs, #512
    .endif
        subs    x14, x14, #1
        b.ne    1b
.endm

.macro z_row
        lsl     x16, x15, #1
.endm

// Begin AMX's tile at `strip` and `band_row`, or at the next strip that is AMX's.
function begin_amx_tile
        mov     left, #0
        b       2f
1:      add     strip, strip, #1
2:      cmp     strip, last_strip
        b.hs    3f
        test_strip strip, mix
        b.hs    1b
        begin_tile
3:      ret
endfunc

// Begin NEON's tile in the same way, at `neon_strip` and `neon_row`. Its fp32 sums are kept in the scratch.
function begin_neon_tile
        mov     neon_left, #0
        b       2f
1:      add     neon_strip, neon_strip, #1
2:      cmp     neon_strip, last_strip
        b.hs    4f
        test_strip neon_strip, mix
        b.lo    1b

        mov     neon_left, depth
        find_weights neon_weights, neon_strip
        and     x14, neon_row, #-32             // the band's first row
        and     x15, neon_row, #31
        ldr     x13, [args, #Matmul_input_stride]
        madd    neon_inputs, x14, x13, first_band
        add     neon_inputs, neon_inputs, x15, lsl #1
        add     x14, x14, #32                   // the tile ends with the band, the block or its sixth row
        cmp     x14, rows
        csel    x14, x14, rows, lo
        sub     x14, x14, neon_row
        mov     x15, #6
        cmp     x14, x15
        csel    neon_rows, x14, x15, lo

        find_bias x13, neon_strip
        load16  0, 1, 2, 3, x13
        load16  4, 5, 6, 7, x13, 64
        find_sums x13, neon_strip, neon_row
        mov     x14, neon_rows
3:      store16 0, 1, 2, 3, x13
        store16 4, 5, 6, 7, x13, 64
        add     x13, x13, sum_stride
        subs    x14, x14, #1
        b.ne    3b
4:      ret
endfunc

// Move a walk on by `step` rows, and to the next strip after the block's last.
.macro move_on of_strip, of_row, step
        add     \of_row, \of_row, \step
        cmp     \of_row, rows
        cinc    \of_strip, \of_strip, hs
        csel    \of_row, xzr, \of_row, hs
.endm

function matmul_f16_amx, export=1
        prologue saved=7, vectors=1
        find_block
        ldr     mix, [args, #Matmul_mix]
        mov     neon_strip, strip
        mov     neon_row, #0
        amx_set
        bl      begin_amx_tile
        bl      begin_neon_tile

L(choose):
        cbz     neon_left, L(amx_alone)
        cbz     left, L(neon_alone)
        turn    1, 1
        b       L(fold)
L(neon_alone):
        turn    0, 1
L(fold):
        find_sums x13, neon_strip, neon_row
        each_neon_row fold_row
L(folded):
        subs    neon_left, neon_left, #64
        b.ne    1f
        move_on neon_strip, neon_row, neon_rows
        bl      begin_neon_tile
1:      cbz     left, L(choose)
        b       L(amx_turned)

L(amx_alone):
        cbz     left, L(finished)
        turn    1, 0
L(amx_turned):
        subs    left, left, #32
        b.ne    L(choose)
        store_tile z_row
        move_on strip, band_row, 32
        bl      begin_amx_tile
        b       L(choose)

L(finished):
        amx_clr
        epilogue
endfunc
