// The pool's threads: starting them, their life between plans, and stopping them.
// The letters in brackets refer to the ordering argument in arm64/executor.S.
#include "x86_64/pool.h"

// Call a pthread function on the mutex or the condition.
.macro with field, function
        lea     rdi, [pool + \field]
        call    \function
.endm

// Set the flags to "below" if a ticket is on offer. Clobbers rax.
.macro look_for_work
        mov     rax, [pool + Pool_claimed]      // only a hint: run_item decides
        cmp     rax, [pool + Pool_limit]        // (D)
.endm

#define bedtime r12
#define spins   r13

// void *worker_main(Worker *worker)
function worker_main
        prologue saved=4, locals=4
        mov     worker, rdi
        mov     pool, [worker + Worker_pool]
        default_float_mode
#ifdef __APPLE__
        mov     rdi, [worker + Worker_qos]      // Darwin schedules a thread by its class.
        xor     esi, esi
        call    IMPORT(pthread_set_qos_class_self_np)
#endif
L(work):
        mov     rdi, worker
        call    run_item
        test    eax, eax
        jnz     L(work)

        read_clock
        add     rax, [pool + Pool_patience]
        mov     bedtime, rax
        xor     r13d, r13d
L(spin):
        look_for_work
        jb      L(work)
        relax   spins
        read_clock
        cmp     rax, bedtime
        jb      L(spin)

        with    Pool_mutex, IMPORT(pthread_mutex_lock)
        lock inc qword ptr [pool + Pool_sleepers]       // (D)
        cmp     qword ptr [pool + Pool_stopping], 0     // (E)
        jne     L(exit)
        look_for_work
        jb      L(awake)
        lea     rsi, [pool + Pool_mutex]
        with    Pool_wake, IMPORT(pthread_cond_wait)
L(awake):                                       // for any reason: a false alarm costs one more spin
        lock dec qword ptr [pool + Pool_sleepers]
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        jmp     L(work)

L(exit):
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        epilogue
endfunc

// void wake_workers(Pool *pool)
//   A worker holds the mutex from its last look until it waits, so the broadcast cannot fall in between.
function wake_workers
        prologue saved=1
        mov     pool, rdi
        with    Pool_mutex, IMPORT(pthread_mutex_lock)
        with    Pool_wake, IMPORT(pthread_cond_broadcast)
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        epilogue
endfunc

#define index r12

// Step `worker` and `index` on to the next worker, or go to `finished`.
.macro next_worker finished
        add     worker, Worker_size
        inc     index
        cmp     index, [pool + Pool_threads]
        jae     \finished
.endm

// void gpt2asm_pool_start(Pool *pool)
//   The caller sets `workers`, `threads`, `slice` and `patience`, and zeroes the rest of the pool.
//   If the system refuses a thread, `threads` is lowered.
function pool_start, export=1
        prologue saved=3
        mov     pool, rdi
        xor     esi, esi
        with    Pool_mutex, IMPORT(pthread_mutex_init)
        xor     esi, esi
        with    Pool_wake, IMPORT(pthread_cond_init)
        mov     worker, [pool + Pool_workers]
        xor     r12d, r12d
1:      next_worker 2f
        lea     rdi, [worker + Worker_thread]
        xor     esi, esi
        lea     rdx, [rip + worker_main]
        mov     rcx, worker
        call    IMPORT(pthread_create)
        test    eax, eax
        jz      1b
2:      mov     [pool + Pool_threads], index
        epilogue
endfunc

// void gpt2asm_pool_stop(Pool *pool)
//   Ends and joins the workers. No pool_run may be under way.
function pool_stop, export=1
        prologue saved=3
        mov     pool, rdi
        with    Pool_mutex, IMPORT(pthread_mutex_lock)
        mov     qword ptr [pool + Pool_stopping], 1     // (E)
        with    Pool_wake, IMPORT(pthread_cond_broadcast)
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        mov     worker, [pool + Pool_workers]
        xor     r12d, r12d
1:      next_worker 2f
        mov     rdi, [worker + Worker_thread]
        xor     esi, esi
        call    IMPORT(pthread_join)
        jmp     1b
2:      with    Pool_wake, IMPORT(pthread_cond_destroy)
        with    Pool_mutex, IMPORT(pthread_mutex_destroy)
        epilogue
endfunc
