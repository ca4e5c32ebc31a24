// What the kernels share: their arguments and the form of their scratch. See structs.h.
#pragma once

#include "arm64/asm.h"
#include "arm64/fields.h"
#include "arm64/lanes.h"

args    .req x0
scratch .req x1
row     .req x2
rows    .req x3
column  .req x4
columns .req x5

// Compute the bytes in a scratch row of `count` floats: they are rounded up to a multiple of 64, and 16 are added.
.macro scratch_stride stride, count
        add     \stride, \count, #63
        and     \stride, \stride, #-64
        add     \stride, \stride, #16
        lsl     \stride, \stride, #2
.endm

// Make the Product at sp go on from the sums that its `out` holds. Clobbers x0 and x1.
.macro continue_chains
        load_fields x0, x1, sp, Product_out, Product_out_stride
        store_fields x0, x1, sp, Product_start, Product_start_stride
.endm
