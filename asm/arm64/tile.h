// The contract between `multiply` and the tiles that it calls.
//
// A tile computes out = start + in @ panel for a fixed number of rows, over the product's whole depth.
// It reads the strides and the depth from the Product, and may clobber x0-x17 and every vector register.
#pragma once

#include "arm64/asm.h"
#include "arm64/fields.h"
#include "arm64/lanes.h"
#include "tiles.h"

out     .req x0
start   .req x1
in0     .req x2                         // the tile's first row of input
panel   .req x3
product .req x19                        // preserved
coming  .req x20                        // the weights to be used next; a basic tile moves it on ...
pace    .req x21                        // ... by this many bytes for each STRETCH that it consumes

// A tile's own registers. A basic tile has several rows of input, and a stream tile has several panels.
left    .req x4                         // depth still to go
stride  .req x5
in1     .req x6
in2     .req x7
in3     .req x8
in4     .req x9
in5     .req x10
in6     .req x11
in7     .req x12
panel0  .req x3
panel1  .req x13
panel2  .req x14
panel3  .req x15
ahead   .req x16                        // a stream tile's prefetch cursor, in its first panel

#define STREAM_AHEAD 1024               // bytes by which that cursor leads

// Point in1, in2, ... at the tile's other rows, and load `left`.
.macro find_rows rows
        ldr     left, [product, #Product_depth]
        ldr     stride, [product, #Product_input_stride]
        next_row \rows, 1, 0
        next_row \rows, 2, 1
        next_row \rows, 3, 2
        next_row \rows, 4, 3
        next_row \rows, 5, 4
        next_row \rows, 6, 5
        next_row \rows, 7, 6
.endm

.macro next_row rows, this, previous
    .if \this < \rows
        add     in\this, in\previous, stride
    .endif
.endm

// Point panel1-3 at a stream tile's other panels, and load `left`. `stride` stays the panels' stride.
.macro find_panels
        ldr     left, [product, #Product_depth]
        ldr     stride, [product, #Product_panel_stride]
        add     panel1, panel0, stride
        add     panel2, panel1, stride
        add     panel3, panel2, stride
        add     ahead, panel0, #STREAM_AHEAD
.endm

// Do the same for weights that are packed in strips of 32 channels: there are two streams, at panel0 and panel1.
.macro find_strips
        find_panels
        mov     panel1, panel2
        lsl     stride, stride, #1
.endm

// Ask for a stretch of the next panel. Between them, the tiles of one panel fetch all of the next, at an
// even rate: a hardware prefetcher sees only short bursts, and starts each too late.
.macro prefetch_coming
    .irp line, 0, 64, 128, 192
        prfm    pldl2keep, [coming, #\line]
    .endr
        add     coming, coming, pace
.endm

// Prefetch the next `bytes` of each of a stream tile's streams, which lie `stride` apart. A single row uses each
// weight once, so its speed is that of memory. When `left` equals `turn`, the prefetch cursor has reached the end
// of these panels, and it moves to the start of the next sweep's. Clobbers x17 and the flags.
.macro prefetch_streams turn, bytes=STRETCH, streams=STREAM_PANELS
        mov     x17, ahead
    .rept \streams
        .set    line_offset, 0
      .rept \bytes / 64
        prfm    pldl1strm, [x17, #line_offset]
        .set    line_offset, line_offset + 64
      .endr
        add     x17, x17, stride
    .endr
        add     ahead, ahead, #\bytes
        cmp     left, #\turn
        csel    ahead, coming, ahead, eq
.endm
