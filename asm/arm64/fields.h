// Loads and stores of two fields of a structure with one instruction.
//
// An ldp or stp holds only the first field's offset, and takes whatever lies after it as the second. These macros
// name both fields, so reordering structs.h stops the build where it would otherwise change a result.
#pragma once

#include "structs.h"

// `bytes` is the size of each register and each field: 8, or 4 for a pair of float32.
.macro load_fields a, b, base, first, second, bytes=8
        assert_adjacent \first, \second, \bytes
        ldp     \a, \b, [\base, #\first]
.endm

.macro store_fields a, b, base, first, second, bytes=8
        assert_adjacent \first, \second, \bytes
        stp     \a, \b, [\base, #\first]
.endm

// Load the first two fields of an array's element, and move `base` on by `size` to the next element.
.macro load_fields_and_advance a, b, base, first, second, size
        assert_offset \first, 0
        assert_adjacent \first, \second
        ldp     \a, \b, [\base], #\size
.endm
