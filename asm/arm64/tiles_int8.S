// The int8 tiles for Armv8.0, on the panels of tiles_int8_dot.S. See int8.h for their arithmetic.
//
// Two products of values within [-127, 127] fit in 16 bits, so smull and smlal take one each, from
// consecutive quads of k, and sadalp adds the lanes in pairs into 32 bits. That leaves two partial sums for
// each channel, and so eight registers for a row:
//
//   row 0: inputs v0-v1, sums v16-v23        weights v4-v5
//   row 1: inputs v2-v3, sums v24-v31        products v6-v7
#include "arm64/int8.h"

.macro accumulate low, high, first, second
        smull   v6.8h, v4.8b, v\first\().8b
        smull2  v7.8h, v4.16b, v\first\().16b
        smlal   v6.8h, v5.8b, v\second\().8b
        smlal2  v7.8h, v5.16b, v\second\().16b
        sadalp  v\low\().4s, v6.8h
        sadalp  v\high\().4s, v7.8h
.endm

// Apply `op` to each four channels. It gets their offset, and their two registers in row 0 and in row 1.
.macro each_four op, rows
        \op     \rows, 0, 16, 17, 24, 25
        \op     \rows, 16, 18, 19, 26, 27
        \op     \rows, 32, 20, 21, 28, 29
        \op     \rows, 48, 22, 23, 30, 31
.endm

.macro clear rows, offset, low0, high0, low1, high1
        zero16  \low0, \high0, \low1, \high1
.endm

.macro eight_k rows, offset, low0, high0, low1, high1
        ldr     q4, [panel, #\offset]
        ldr     q5, [panel, #\offset+64]
        accumulate \low0, \high0, 0, 1
    .if \rows > 1
        accumulate \low1, \high1, 2, 3
    .endif
.endm

.macro tile name, rows, finish
function \name
        each_four clear, \rows
        find_rows \rows
1:      prefetch_coming
    .rept 2
        ld2r    {v0.4s, v1.4s}, [in0], #8
      .if \rows > 1
        ld2r    {v2.4s, v3.4s}, [in1], #8
      .endif
        each_four eight_k, \rows
        add     panel, panel, #STRETCH/2
    .endr
        subs    left, left, #16
        b.ne    1b

        addp    v12.4s, v16.4s, v17.4s          // join the partial sums, into the usual grid
        addp    v13.4s, v18.4s, v19.4s
        addp    v14.4s, v20.4s, v21.4s
        addp    v15.4s, v22.4s, v23.4s
        addp    v16.4s, v24.4s, v25.4s
        addp    v17.4s, v26.4s, v27.4s
        addp    v18.4s, v28.4s, v29.4s
        addp    v19.4s, v30.4s, v31.4s
        \finish \rows
        ret
endfunc
.endm

.irp rows, 1, 2
        tile    tile_int8_\rows, \rows, finish_rows
        tile    mix_int8_\rows, \rows, mix_rows
.endr

        export_tiles tiles_int8_neon, 2, tile_int8, 0, none
        export_tiles tiles_mix_neon, 2, mix_int8, 0, none
