// What Python needs in order to choose a tier. These run on any x86-64 CPU.
#include "x86_64/asm.h"

// void gpt2asm_read_cpuid(uint32_t registers[4])
//   eax, ebx, ecx and edx, before and after. The caller puts the leaf in the first and the subleaf in the third.
function read_cpuid, export=1
        prologue saved=1
        mov     eax, [rdi]
        mov     ecx, [rdi + 8]
        cpuid
        mov     [rdi], eax
        mov     [rdi + 4], ebx
        mov     [rdi + 8], ecx
        mov     [rdi + 12], edx
        epilogue
endfunc

// uint32_t gpt2asm_enabled_state(void)
//   XCR0: the registers that the OS saves. Call it only if CPUID reports OSXSAVE.
function enabled_state, export=1
        xor     ecx, ecx
        xgetbv
        ret
endfunc
