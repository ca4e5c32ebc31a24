// Runs a plan on the pool. arm64/executor.S explains the protocol, and the letters in brackets.
//
// On x86-64 every load is an acquire and every store a release, so (A) and (B) need no fence.
// (D) puts a load after a store, which takes a locked instruction on each side.
// There are no background workers here, so `background_limit` is unused.
#include "x86_64/pool.h"

// uint64_t gpt2asm_ticks_per_second(void)
//   The result is a guess, as few CPUs report the counter's rate (1 to 5 GHz). Only time-outs depend on this.
function ticks_per_second, export=1
        mov     eax, 2500000000
        ret
endfunc

// eax = the number of blocks along one side of the grid in rsi. Clobbers rdx.
.macro blocks extent, block
        mov     rax, [rsi + \extent]
        add     rax, [rsi + \block]
        dec     rax
        xor     edx, edx
        div     dword ptr [rsi + \block]
.endm

// Turn a block's index along one side of that grid into its start, and put its length in `span`.
.macro block_bounds index, span, extent, block
        imul    \index, [rsi + \block]
        mov     \span, [rsi + \extent]
        sub     \span, \index
        cmp     \span, [rsi + \block]
        cmova   \span, [rsi + \block]
.endm

#define first_row r12
#define row_count r13
#define first_col r14
#define col_count r15
#define NEXT_CALL [rsp]

// bool run_item(Worker *worker)
//   Claims one item and runs its kernels. Returns 0 if none is on offer.
function run_item
        prologue saved=6, locals=8
        mov     worker, rdi
        mov     pool, [worker + Worker_pool]
        mov     rax, [pool + Pool_claimed]
L(claim):
        cmp     rax, [pool + Pool_limit]        // (A)
        jae     L(none)
        lea     rcx, [rax + 1]
        lock cmpxchg [pool + Pool_claimed], rcx // (C)
        jne     L(claim)

        sub     rax, [pool + Pool_origin]
        mov     rcx, rax                        // the item
        mov     rdi, [pool + Pool_step]
        mov     rsi, [rdi + Step_grid]
        blocks  Grid_columns, Grid_column_block
        xchg    eax, ecx
        xor     edx, edx
        div     ecx
        mov     first_row, rax
        mov     first_col, rdx
        block_bounds first_row, row_count, Grid_rows, Grid_row_block
        block_bounds first_col, col_count, Grid_columns, Grid_column_block

        mov     rax, [rdi + Step_calls]
L(kernel):
        mov     NEXT_CALL, rax
        mov     rdi, [rax + Call_args]
        mov     rsi, [worker + Worker_scratch]
        mov     rdx, first_row
        mov     rcx, row_count
        mov     r8, first_col
        mov     r9, col_count
        call    qword ptr [rax + Call_kernel]
        mov     rax, NEXT_CALL
        add     rax, Call_size
        cmp     qword ptr [rax + Call_kernel], 0
        jne     L(kernel)

        lock inc qword ptr [pool + Pool_done]   // (B)
        mov     eax, 1
        jmp     L(return)
L(none):
        xor     eax, eax
L(return):
        epilogue
endfunc

#define step         r12
#define limit        r13
#define taken        r14                // `claimed` at the moment when the step was closed
#define spins        r15
#define CALLERS_MODE [rsp + 4]
#define BEGAN        [rsp + 8]          // the time at which this step began
#define DEADLINE     [rsp + 16]

// bool gpt2asm_pool_run(Pool *pool)
//   Runs the plan from pool->step and pool->item on. Returns 0 at its end. After pool->slice ticks it returns
//   1 instead, between items and with every worker idle; call it again to resume, or set another step.
function pool_run, export=1
        prologue saved=6, locals=24
        mov     pool, rdi
        mov     worker, [pool + Pool_workers]
        stmxcsr CALLERS_MODE
        default_float_mode
        read_clock
        mov     BEGAN, rax
        add     rax, [pool + Pool_slice]
        mov     DEADLINE, rax
        mov     step, [pool + Pool_step]
        mov     rsi, [step + Step_grid]
        test    rsi, rsi
        jz      L(leave)

L(offer):                                       // rsi = the grid
        blocks  Grid_rows, Grid_row_block
        mov     ecx, eax
        blocks  Grid_columns, Grid_column_block
        imul    rcx, rax                        // items
        mov     rax, [pool + Pool_limit]        // only the leader writes it
        sub     rax, [pool + Pool_item]
        mov     [pool + Pool_origin], rax
        lea     limit, [rax + rcx]
        mov     rax, limit
        xchg    [pool + Pool_limit], rax        // (A), (D)
        cmp     rcx, 1
        jbe     L(work)                         // not worth waking anyone for
        cmp     qword ptr [pool + Pool_sleepers], 0     // (D)
        je      L(work)
        mov     rdi, pool
        call    wake_workers

L(work):
        mov     rdi, worker
        call    run_item
        test    eax, eax
        jz      L(close)
        read_clock
        cmp     rax, DEADLINE
        jb      L(work)

L(close):                                       // withdraw any tickets that are left
        mov     taken, limit
        xchg    [pool + Pool_claimed], taken    // (C)
        xor     r15d, r15d
L(wait):
        cmp     [pool + Pool_done], taken       // (B)
        je      L(closed)
        relax   spins
        jmp     L(wait)
L(closed):
        mov     [pool + Pool_done], limit       // withdrawn tickets count as done; (A) publishes this

        read_clock
        mov     rcx, rax
        sub     rcx, BEGAN
        mov     BEGAN, rax
        add     [step + Step_ticks], rcx

        mov     rcx, taken
        sub     rcx, [pool + Pool_origin]       // the item at which to resume
        cmp     taken, limit
        jne     1f
        add     step, Step_size
        xor     ecx, ecx
1:      mov     [pool + Pool_step], step
        mov     [pool + Pool_item], rcx
        mov     rsi, [step + Step_grid]
        test    rsi, rsi
        jz      L(leave)
        cmp     rax, DEADLINE
        jb      L(offer)
L(leave):
        xor     eax, eax
        test    rsi, rsi
        setnz   al
        ldmxcsr CALLERS_MODE
        epilogue
endfunc
