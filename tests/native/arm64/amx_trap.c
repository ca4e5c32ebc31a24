// Leads AMX words to the model. Each one raises SIGILL once, and is then replaced by a branch to a stub,
// since a signal costs far more than the instruction. Every other SIGILL goes to the handler
// that the program chose.
//
// Preloaded, with GPT2A_TEST_AMX set to amx_model_inject's arguments, it starts itself, and its signal() and
// sigaction() keep its handler first. glibc and musl lay the structures out alike.
#ifndef __APPLE__

#include "amx.h"

enum { SA_SIGINFO = 4, SA_RESTART = 0x10000000, SA_NODEFER = 0x40000000 };
enum { READ = 1, WRITE = 2, EXECUTE = 4, PRIVATE_ANONYMOUS = 0x22, ASYNCHRONOUS = 1 };
enum { BRANCH_REACH = 1 << 27, SYS_RT_SIGACTION = 134 };

typedef struct { int number, error, code; } Info;
typedef struct { uint8_t header[184]; uint64_t x[31], sp; uint32_t *pc; } Context;
typedef void Handler(int, Info *, Context *);
typedef struct { Handler *handler; uint64_t mask[16]; int flags; void *restorer; } Action;
typedef struct { Handler *handler; uint64_t flags; void *restorer; uint64_t mask; } KernelAction;

#define SIG_ERR ((Handler *)-1)
#define SIG_IGN ((Handler *)1)

int raise(int), getpagesize(void), unsetenv(const char *);
int mprotect(void *, size_t, int), msync(void *, size_t, int), munmap(void *, size_t);
void *mmap(void *, size_t, int, int, int, long);
char *getenv(const char *);
long strtol(const char *, char **, int), syscall(long, ...);

// amx_stub.S has the pattern.
typedef struct { uint32_t save[3], read_operand, call[6], go_back, word; void *gate; } Stub;
HIDDEN extern const Stub amx_stub;
HIDDEN void amx_gate(void);

static bool enabled;
static Action programs_action;
static _Atomic bool patching;

// This file's sigaction() hides the C library's, which arm64 musl exports under no other name.
static int kernel_sigaction(long number, const Action *action, Action *previous) {
    KernelAction new, old;
    if (action) new = (KernelAction){action->handler, (unsigned)action->flags, action->restorer, *action->mask};
    if (syscall(SYS_RT_SIGACTION, number, action ? &new : NULL, &old, sizeof old.mask)) return -1;
    if (previous) *previous = (Action){old.handler, {old.mask}, old.flags, old.restorer};
    return 0;
}

static uint32_t branch(const uint32_t *from, const void *to) {
    return 0x14000000 | (((uintptr_t)to - (uintptr_t)from) >> 2 & 0x3ffffff);
}

// Free pages can be scarce within a branch's reach, so it tries each one, and stubs share what it finds.
static Stub *page_near(const uint32_t *site, long page) {
    long limit = BRANCH_REACH - 2 * page;
    for (long offset = page; offset < limit; offset = offset > 0 ? -offset : page - offset) {
        void *wish = (void *)(((intptr_t)site + offset) & -page);
        if (!msync(wish, page, ASYNCHRONOUS)) continue;  // it is mapped
        void *found = mmap(wish, page, READ | WRITE | EXECUTE, PRIVATE_ANONYMOUS, -1, 0);
        if (found == wish) return found;
        munmap(found, page);
    }
    return NULL;
}

static Stub *stub_near(const uint32_t *site, long page) {
    static Stub *next;
    static long left;
    static bool exhausted;
    if (!left || __builtin_labs((intptr_t)next - (intptr_t)site) >= BRANCH_REACH - page) {
        next = exhausted ? NULL : page_near(site, page);
        exhausted = !next;
        left = next ? page / sizeof(Stub) : 0;
    }
    return left ? (left--, next++) : NULL;
}

static void publish(void *code) {
    __asm__ volatile("dc cvau, %0; dsb ish; ic ivau, %0; dsb ish; isb" : : "r"(code) : "memory");
}

// A site that cannot be patched just goes on trapping.
static void patch(uint32_t *site) {
    long page = getpagesize();
    void *code = (void *)((intptr_t)site & -page);
    Stub *stub = is_amx(*site) ? stub_near(site, page) : NULL;
    if (!stub) return;
    *stub = amx_stub;
    stub->read_operand |= (*site & 31) << 16;
    stub->go_back = branch(&stub->go_back, site + 1);
    stub->word = *site;
    stub->gate = amx_gate;
    if (mprotect(code, page, READ | WRITE | EXECUTE)) return;
    publish(stub);
    publish(&stub->go_back);
    *(volatile uint32_t *)site = branch(site, stub);
    publish(site);
    mprotect(code, page, READ | EXECUTE);
}

static void pass_on(int number, Info *info, Context *context) {
    Handler *handler = programs_action.handler;
    if (handler && handler != SIG_IGN) return handler(number, info, context);
    kernel_sigaction(SIGILL, &(Action){0}, NULL);
    raise(SIGILL);
}

static void on_illegal_instruction(int number, Info *info, Context *context) {
    if (info->code <= 0) return pass_on(number, info, context);  // it was sent, not trapped
    uint32_t *site = context->pc, word = *(volatile uint32_t *)site;
    if (word >> 26 == 5) return;  // a branch: another thread has just patched it
    if (!is_amx(word)) return pass_on(number, info, context);

    amx_step(word, (word & 31) == 31 ? 0 : context->x[word & 31]);
    context->pc++;
    if (__c11_atomic_exchange(&patching, true, __ATOMIC_SEQ_CST)) return;
    patch(site);
    patching = false;
}

void amx_model_enable(void) {
    Action own = {.handler = on_illegal_instruction, .flags = SA_SIGINFO | SA_NODEFER}, previous;
    kernel_sigaction(SIGILL, &own, &previous);
    if (previous.handler != own.handler) programs_action = previous;
    enabled = true;
}

int sigaction(int number, const Action *action, Action *previous) {
    if (number != SIGILL || !enabled) return kernel_sigaction(number, action, previous);
    Action old = programs_action;
    if (action) programs_action = *action;
    if (previous) *previous = old;
    return 0;
}

Handler *signal(int number, Handler *handler) {
    Action action = {.handler = handler, .flags = SA_RESTART}, previous;
    return sigaction(number, &action, &previous) ? SIG_ERR : previous.handler;
}

__attribute__((constructor)) static void start_if_asked(void) {
    char *setting = getenv("GPT2A_TEST_AMX");
    if (!setting) return;
    if (getenv("QEMU_SET_ENV")) unsetenv("LD_PRELOAD");  // children start as the host's programs
    long kind = strtol(setting, &setting, 10), op = strtol(setting, &setting, 10);
    amx_model_inject(kind, op, strtol(setting, NULL, 10));
    amx_violations_are_fatal = true;
    amx_model_enable();
}

#endif
