// The table that constants.h describes.
#include "common/asm.h"

const constants
#define DEFINE_CONSTANTS
#include "constants.h"
