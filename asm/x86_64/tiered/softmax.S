// The parts of a softmax over one row, for attention, the head and the sampler.
//
// softmax.h names their arguments. They clobber only rax, r11, the flags, m0-m2, m14, m15 and the registers of exp.h,
// and row_maximum sets `largest`. So their callers need save little.
#include "x86_64/tiered/exp.h"
#include "x86_64/tiered/softmax.h"

#define index rax

.macro repeat_across_row label
        add     index, 16
        cmp     index, count
        jb      \label
.endm

.macro start_maximum at, lanes
        vmovaps \lanes, CONSTANT(MINUS_INFINITY)
        vmovups [values + 4 * count + \at], \lanes
.endm

.macro take_maximum at, lanes
        vmaxps  \lanes, \lanes, [values + 4 * index + \at]
.endm

// `largest` = the largest value. Fills the spare floats with -infinity, which the others rely on.
// With a NaN in the row it is arbitrary, since vmaxps may drop one; row_exponentials never does.
function TIERED(row_maximum)
        each_vector start_maximum
        xor     eax, eax
1:      each_vector take_maximum
        repeat_across_row 1b
        fold16  vmaxps
        vbroadcastss largest, xmm0
        ret
endfunc

// `found` = the lowest index of a value equal to `largest`, or 0 if there is none.
function TIERED(row_find)
        xor     eax, eax
1:      lanes_where r11d, vcmpeqps, largest, [values + 4 * index]
        test    r11d, r11d
        jnz     2f
        add     index, VECTOR / 4
        cmp     index, count
        jb      1b
        jmp     3f
2:      tzcnt   r11d, r11d
        add     found, r11
        cmp     found, count
        jb      4f
3:      xor     eax, eax
4:      ret
endfunc

.macro exponentiate at, lanes
        vmovups m0, [values + 4 * index + \at]
        vsubps  m0, m0, largest
        vmulps  m0, m0, scale
        vector_exp
        vmovups [values + 4 * index + \at], m0
        vaddps  \lanes, \lanes, m0
.endm

// Replace each value with exp((value - largest) * scale), after row_maximum. xmm0 = their sum.
// `scale` is positive.
function TIERED(row_exponentials)
        prepare_exp
        zero16
        xor     eax, eax
1:      each_vector exponentiate
        repeat_across_row 1b
        fold16
        ret
endfunc
