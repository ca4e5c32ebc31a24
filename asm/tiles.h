// Writes a Tiles structure, for any instruction set.
#pragma once

#include "structs.h"

#define ANY_ROWS 0x7fffffff

// Begin the next field of the structure that is being written, which must be `name`.
.macro begin_field name, bytes=8
        assert_offset \name, tiles_cursor
        .set    tiles_cursor, tiles_cursor + \bytes
.endm

.macro write_integer name, value
        begin_field \name
        .quad   \value
.endm

.macro list_tiles name, stem, height
        begin_field \name, 8*8
    .irp count, 1, 2, 3, 4, 5, 6, 7, 8
      .if \count <= \height
        .quad   \stem\()_\count
      .else
        .quad   0
      .endif
    .endr
.endm

// The tiles are the functions `basic`_1, `basic`_2, ... and `stream`_1, `stream`_2, ...
.macro export_tiles name, height, basic, stream_rows, stream, basic_panels=1, woven_rows=0, strand_depth=0
const \name, export=1, pointers=1
        .set    tiles_cursor, 0
        write_integer Tiles_height, \height
        write_integer Tiles_basic_panels, \basic_panels
        write_integer Tiles_stream_rows, \stream_rows
        write_integer Tiles_woven_rows, \woven_rows
        write_integer Tiles_strand_depth, \strand_depth
        list_tiles Tiles_basic, \basic, \height
    .if \stream_rows < \height
        list_tiles Tiles_stream, \stream, \stream_rows
    .else
        list_tiles Tiles_stream, \stream, \height
    .endif
        assert_offset Tiles_size, tiles_cursor
.endm
