// The usual grid of a tile's sums: up to five lines of 16, in v12-v31. A line is a row of a basic tile,
// or a panel of a stream tile.
#pragma once

#include "arm64/tile.h"

// Apply `op` to the first `lines` lines. It gets the line's index and its four registers, then `rest`.
.macro each_line lines, op, rest:vararg
        \op     0, 12, 13, 14, 15, \rest
    .if \lines > 1
        \op     1, 16, 17, 18, 19, \rest
    .endif
    .if \lines > 2
        \op     2, 20, 21, 22, 23, \rest
    .endif
    .if \lines > 3
        \op     3, 24, 25, 26, 27, \rest
    .endif
    .if \lines > 4
        \op     4, 28, 29, 30, 31, \rest
    .endif
.endm

// Load the next part of a row's input into the register that has the row's number.
.macro load_input row, a, b, c, d, size, bytes
        ldr     \size\row, [in\row], #\bytes
.endm

.macro zero_line line, a, b, c, d, unused:vararg
        zero16  \a, \b, \c, \d
.endm

// Load or store a line at `base`, and move `base` on by `step`.
.macro move_line line, a, b, c, d, move, base, step
        \move   \a, \b, \c, \d, \base
        add     \base, \base, \step
.endm

// load_sums and store_sums clobber `stride`.
.macro load_sums rows
        ldr     stride, [product, #Product_start_stride]
        each_line \rows, move_line, load16, start, stride
.endm

.macro store_sums rows
        ldr     stride, [product, #Product_out_stride]
        each_line \rows, move_line, store16, out, stride
.endm

.macro load_stream_sums
        each_line STREAM_PANELS, move_line, load16, start, 64
.endm

.macro store_stream_sums
        each_line STREAM_PANELS, move_line, store16, out, 64
.endm

.macro advance_panels bytes
    .irp which, 0, 1, 2, 3
        add     panel\which, panel\which, #\bytes
    .endr
.endm
