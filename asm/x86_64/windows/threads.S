// The ways out to Windows: the POSIX functions that the pool calls, on Windows' own threads and locks.
//
// Each takes System V's arguments, and does only as much as pool.S needs. A mutex is an SRW lock. It and a condition
// variable are each eight zero bytes at first, as the pool's are, and need no setting up or tearing down.
#include "x86_64/asm.h"

#define HOME     32                     // bytes at rsp that a Windows function may use for its first four arguments
#define INFINITE -1

.macro windows name
        call    qword ptr [rip + __imp_\name]
.endm

.macro forward name, to
function \name
        prologue locals=HOME
        mov     rcx, rdi
        windows \to
        epilogue
endfunc
.endm

        forward pthread_mutex_lock, AcquireSRWLockExclusive
        forward pthread_mutex_unlock, ReleaseSRWLockExclusive
        forward pthread_cond_broadcast, WakeAllConditionVariable
        forward sched_yield, SwitchToThread

.irp name, pthread_mutex_init, pthread_mutex_destroy, pthread_cond_init, pthread_cond_destroy
function \name
        ret
endfunc
.endr

// void pthread_cond_wait(void *condition, void *mutex)
function pthread_cond_wait
        prologue locals=HOME
        mov     rcx, rdi
        mov     rdx, rsi
        mov     r8d, INFINITE
        xor     r9d, r9d                        // The lock is held exclusively.
        windows SleepConditionVariableSRW
        epilogue
endfunc

// int pthread_create(HANDLE *thread, void *unused, void *worker_main, Worker *worker)
//   Returns 0 if the thread has started.
function pthread_create
        prologue locals=HOME+16
        mov     r9, rcx
        lea     r8, [rip + enter_worker]
        xor     ecx, ecx                        // Its security, the size of its stack ...
        xor     edx, edx
        mov     [rsp + HOME], rcx               // ... and its flags are the defaults,
        mov     [rsp + HOME + 8], rcx           // and nobody needs its id.
        windows CreateThread
        mov     [rdi], rax                      // Windows has kept rdi.
        test    rax, rax
        setz    al
        movzx   eax, al
        epilogue
endfunc

// void pthread_join(HANDLE thread)
function pthread_join
        prologue locals=HOME
        mov     rcx, rdi
        mov     edx, INFINITE
        windows WaitForSingleObject
        mov     rcx, rdi
        windows CloseHandle
        epilogue
endfunc
