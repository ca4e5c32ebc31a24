// The pool's threads: starting them, their life between plans, and stopping them.
// The letters in brackets refer to the ordering argument in executor.S.
#include "arm64/pool.h"

// Call a pthread function on the mutex or the condition.
.macro with field, name
        add     x0, pool, #\field
        bl      \name
.endm

// Set the flags to "lo" if a ticket is on offer. Clobbers x0 and x1.
.macro look_for_work
        find_limit x1, x0
        ldar    x1, [x1]                        // (D)
        ldr     x0, [pool, #Pool_claimed]       // only a hint: run_item decides
        cmp     x0, x1
.endm

.macro count_sleepers op
        add     x1, pool, #Pool_sleepers
        ldr     x0, [x1]                        // (E)
        \op     x0, x0, #1
        stlr    x0, [x1]                        // (D)
.endm

bedtime .req x21
spins   .req x22

// void *worker_main(Worker *worker)
function worker_main
        prologue saved=4
        mov     worker, x0
        ldr     pool, [worker, #Worker_pool]
        msr     fpcr, xzr                       // round to nearest, and keep denormals
#ifdef __APPLE__
        ldr     x0, [worker, #Worker_qos]       // Darwin picks a thread's cores by its class
        mov     x1, #0
        bl      IMPORT(pthread_set_qos_class_self_np)
#endif
L(work):
        mov     x0, worker
        bl      run_item
        cbnz    x0, L(work)

        read_clock bedtime
        ldr     x0, [pool, #Pool_patience]
        add     bedtime, bedtime, x0
        mov     spins, #0
L(spin):
        look_for_work
        b.lo    L(work)
        relax   spins
        read_clock x0
        cmp     x0, bedtime
        b.lo    L(spin)

        with    Pool_mutex, IMPORT(pthread_mutex_lock)
        count_sleepers add
        ldr     x0, [pool, #Pool_stopping]      // (E)
        cbnz    x0, L(exit)
        look_for_work
        b.lo    L(awake)
        add     x1, pool, #Pool_mutex
        with    Pool_wake, IMPORT(pthread_cond_wait)
L(awake):                                       // a wake-up with no work only costs another spin
        count_sleepers sub
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        b       L(work)

L(exit):
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        epilogue
endfunc

// void wake_workers(Pool *pool)
//   A worker holds the mutex from its last look until it waits, so the broadcast cannot fall in between.
function wake_workers
        prologue saved=1
        mov     pool, x0
        with    Pool_mutex, IMPORT(pthread_mutex_lock)
        with    Pool_wake, IMPORT(pthread_cond_broadcast)
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        epilogue
endfunc

        unreq   bedtime, spins
index   .req x21

// Step `worker` and `index` on to the next worker, or go to `finished`.
.macro next_worker finished
        add     worker, worker, #Worker_size
        add     index, index, #1
        ldr     x0, [pool, #Pool_threads]
        cmp     index, x0
        b.hs    \finished
.endm

// void gpt2asm_pool_start(Pool *pool)
//   The caller sets `workers`, `threads`, `slice` and `patience`, and zeroes the rest of the pool.
//   If the system refuses a thread, `threads` is lowered.
function pool_start, export=1
        prologue saved=3
        mov     pool, x0
        mov     x1, #0
        with    Pool_mutex, IMPORT(pthread_mutex_init)
        mov     x1, #0
        with    Pool_wake, IMPORT(pthread_cond_init)
        ldr     worker, [pool, #Pool_workers]
        mov     index, #0
1:      next_worker 2f
        add     x0, worker, #Worker_thread
        mov     x1, #0
        address_of x2, worker_main
        mov     x3, worker
        bl      IMPORT(pthread_create)
        cbz     w0, 1b
2:      str     index, [pool, #Pool_threads]
        epilogue
endfunc

// void gpt2asm_pool_stop(Pool *pool)
//   Ends and joins the workers. No pool_run may be under way.
function pool_stop, export=1
        prologue saved=3
        mov     pool, x0
        with    Pool_mutex, IMPORT(pthread_mutex_lock)
        mov     x0, #1
        str     x0, [pool, #Pool_stopping]      // (E)
        with    Pool_wake, IMPORT(pthread_cond_broadcast)
        with    Pool_mutex, IMPORT(pthread_mutex_unlock)
        ldr     worker, [pool, #Pool_workers]
        mov     index, #0
1:      next_worker 2f
        ldr     x0, [worker, #Worker_thread]
        mov     x1, #0
        bl      IMPORT(pthread_join)
        b       1b
2:      with    Pool_wake, IMPORT(pthread_cond_destroy)
        with    Pool_mutex, IMPORT(pthread_mutex_destroy)
        epilogue
endfunc
