// The structures' layout, for Python to read at load.
//
// For each field of structs.h: "<Struct>_<field> <kind>", a zero byte, and its offset in 16 bits.
// An empty name ends the list.
#include "common/asm.h"

const layout, export=1
#define DESCRIBE_LAYOUT
#include "structs.h"
        .byte   0
