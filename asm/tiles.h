// Writes a Tiles structure, for any instruction set.
#pragma once

#include "structs.h"

#define ANY_ROWS 0x7fffffff

.macro list_tiles stem, height
    .irp count, 1, 2, 3, 4, 5, 6, 7, 8
      .if \count <= \height
        .quad   \stem\()_\count
      .else
        .quad   0
      .endif
    .endr
.endm

// The tiles are the functions `narrow`_1, `narrow`_2, ... and `wide`_1, `wide`_2, ...
.macro export_tiles name, height, narrow, wide_rows, wide, narrow_panels=1
const \name, export=1, pointers=1
        .quad   \height, \narrow_panels, \wide_rows
        list_tiles \narrow, \height
    .if \wide_rows < \height
        list_tiles \wide, \wide_rows
    .else
        list_tiles \wide, \height
    .endif
.endm
