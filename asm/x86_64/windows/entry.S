// The two ways in from Windows' calling convention. Everything behind them follows System V's, as on Linux.
//
//                    arguments                         the callee also keeps
//   Windows          rcx, rdx, r8, r9, the stack       rsi, rdi and xmm6-xmm15
//   System V         rdi, rsi, rdx, rcx, r8, r9
//
// So the library's other exported functions are only addresses, to be put in a plan or passed to gpt2asm_enter_library.
#include "x86_64/asm.h"

#define FRAME       (16 * 10 + 8)
#define ARGUMENT(n) [rsp + FRAME + 16 + 8 + 8 * (n)]    // from 0; the first four have only their room there

.macro each_kept_vector op
    .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        \op     xmm\n, 16*(\n-6)
    .endr
.endm

.macro save_vector register, offset
        movaps  [rsp + \offset], \register
        .seh_savexmm \register, \offset
.endm

.macro restore_vector register, offset
        movaps  \register, [rsp + \offset]
.endm

// uint64_t gpt2asm_enter_library(void *function, uint64_t a, b, c, d, e, f)
//   Returns function(a, b, c, d, e, f). It runs on any x86-64 CPU.
function enter_library, export=1
        push    rsi
        unwind_push rsi
        push    rdi
        unwind_push rdi
        sub     rsp, FRAME
        unwind_allocate FRAME
        each_kept_vector save_vector
        unwind_ready

        mov     rax, rcx
        mov     rdi, rdx
        mov     rsi, r8
        mov     rdx, r9
        mov     rcx, ARGUMENT(4)
        mov     r8, ARGUMENT(5)
        mov     r9, ARGUMENT(6)
        call    rax

        each_kept_vector restore_vector
        add     rsp, FRAME
        pop     rdi
        pop     rsi
        ret
endfunc

// DWORD gpt2asm_enter_worker(Worker *worker)
//   Where a new thread starts.
function enter_worker, export=1
        prologue locals=8*7
        mov     rdx, rcx
        lea     rcx, [rip + worker_main]
        call    enter_library
        xor     eax, eax
        epilogue
endfunc
