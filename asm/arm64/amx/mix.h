// Which strips of 32 channels GPT2A_AMX_MIX gives to NEON. It depends on the strip's index alone.
#pragma once

// Set the flags to "hs" if the strip is NEON's: if (index * percent) % 100 + percent >= 100.
// Clobbers x15-x17.
.macro test_strip index, percent
        mul     x15, \index, \percent
        mov     x16, #100
        udiv    x17, x15, x16
        msub    x15, x17, x16, x15
        add     x15, x15, \percent
        cmp     x15, x16
.endm
