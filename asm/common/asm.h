// Files that hold only data still need their instruction set's notes.
#pragma once

#ifdef __aarch64__
#include "arm64/asm.h"
#else
#include "x86_64/asm.h"
#endif
