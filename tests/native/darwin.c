// Stand-ins for what the macOS library imports. They enforce Darwin's rules, and glibc does the work.
// Sizes and signatures are those of Apple's libpthread and xnu.
#ifdef __linux__

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EINVAL = 22, HOST_OBJECT_BYTES = 64, LOWEST_RELATIVE_PRIORITY = -15 };

void *malloc(size_t);
void free(void *);
int pthread_mutex_init(void *, void *), pthread_mutex_destroy(void *);
int pthread_mutex_lock(void *), pthread_mutex_unlock(void *);
int pthread_cond_init(void *, void *), pthread_cond_destroy(void *);
int pthread_cond_wait(void *, void *), pthread_cond_broadcast(void *);
int pthread_create(uintptr_t *, void *, void *(*)(void *), void *), pthread_join(uintptr_t, void **);
int sched_yield(void), usleep(unsigned);
void *darwin_call(void *argument, void *(*function)(void *));

__attribute__((visibility("hidden"))) const char *_Atomic darwin_fault;

// The last rule that was broken since the previous call, or null.
const char *darwin_take_fault(void) {
    const char *message = darwin_fault;
    darwin_fault = NULL;
    return message;
}

static int fault(const char *message) {
    darwin_fault = message;
    return EINVAL;
}

// An object fills all the bytes that Darwin's does, so a neighbour that overlaps it is noticed.
typedef struct {
    uint64_t signature;
    void *host;
    uintptr_t own_address[];
} Object;

typedef struct {
    uint64_t signature;
    size_t bytes;
} Kind;

static const Kind MUTEX = {0x4d555458, 64}, CONDITION = {0x434f4e44, 48};

static size_t spare_words(Kind kind) { return (kind.bytes - sizeof(Object)) / sizeof(uintptr_t); }

static int initialise(Object *object, void *attributes, Kind kind, int (*host_init)(void *, void *)) {
    if (attributes) return fault("attributes have no stand-in");
    if ((uintptr_t)object % 8) return fault("an object is not aligned to 8 bytes");
    object->signature = kind.signature;
    object->host = malloc(HOST_OBJECT_BYTES);
    for (size_t i = 0; i < spare_words(kind); i++) object->own_address[i] = (uintptr_t)object;
    return host_init(object->host, NULL);
}

static bool usable(Object *object, Kind kind) {
    if (object->signature != kind.signature) return !fault("an object is not initialised");
    for (size_t i = 0; i < spare_words(kind); i++)
        if (object->own_address[i] != (uintptr_t)object) return !fault("an object was overwritten or moved");
    return true;
}

static int destroy(Object *object, Kind kind, int (*host_destroy)(void *)) {
    if (!usable(object, kind)) return EINVAL;
    if (host_destroy(object->host)) return fault("an object was destroyed while in use");
    free(object->host);
    object->signature = 0;
    return 0;
}

int darwin_pthread_mutex_init(Object *m, void *how) { return initialise(m, how, MUTEX, pthread_mutex_init); }
int darwin_pthread_mutex_destroy(Object *m) { return destroy(m, MUTEX, pthread_mutex_destroy); }
int darwin_pthread_mutex_lock(Object *m) { return usable(m, MUTEX) ? pthread_mutex_lock(m->host) : EINVAL; }

int darwin_pthread_mutex_unlock(Object *m) {
    return usable(m, MUTEX) ? pthread_mutex_unlock(m->host) : EINVAL;
}

int darwin_pthread_cond_init(Object *c, void *how) { return initialise(c, how, CONDITION, pthread_cond_init); }
int darwin_pthread_cond_destroy(Object *c) { return destroy(c, CONDITION, pthread_cond_destroy); }

int darwin_pthread_cond_broadcast(Object *c) {
    return usable(c, CONDITION) ? pthread_cond_broadcast(c->host) : EINVAL;
}

int darwin_pthread_cond_wait(Object *c, Object *m) {
    return usable(c, CONDITION) && usable(m, MUTEX) ? pthread_cond_wait(c->host, m->host) : EINVAL;
}

typedef struct {
    void *(*function)(void *);
    void *argument;
} Start;

static _Thread_local bool has_class;

static void *run_thread(void *pointer) {
    Start start = *(Start *)pointer;
    free(pointer);
    void *result = darwin_call(start.argument, start.function);
    if (!has_class) fault("a thread never chose its QoS class");
    return result;
}

int darwin_pthread_create(uintptr_t *thread, void *attributes, void *(*function)(void *), void *argument) {
    if (attributes) return fault("attributes have no stand-in");
    Start *start = malloc(sizeof *start);
    *start = (Start){function, argument};
    int error = pthread_create(thread, NULL, run_thread, start);
    if (error) free(start);
    return error;
}

int darwin_pthread_join(uintptr_t thread, void **result) { return pthread_join(thread, result); }

enum { SWITCH_OPTION_NONE = 0, SWITCH_OPTION_WAIT = 2 };

// How many calls of thread_switch have only offered the core, and how many have slept.
_Atomic uint64_t darwin_offers, darwin_sleeps;

// The other options lower the caller's priority, as sched_yield does, or are private to Apple's libraries.
int darwin_thread_switch(unsigned thread, int option, unsigned milliseconds) {
    if (thread) return fault("a thread's port has no stand-in");
    if (option == SWITCH_OPTION_NONE) {
        darwin_offers++;
        return sched_yield();
    }
    if (option != SWITCH_OPTION_WAIT) return fault("a thread lowered its priority");
    if (milliseconds != 1) return fault("a thread slept for other than a millisecond");
    darwin_sleeps++;
    return usleep(1000);
}

int darwin_pthread_set_qos_class_self_np(unsigned class, int priority) {
    has_class = class == 0x21 || class == 0x19 || class == 0x15 || class == 0x11 || class == 0x09;
    if (!has_class || priority > 0 || priority < LOWEST_RELATIVE_PRIORITY)
        return fault("the QoS class or its priority is not valid");
    return 0;
}

// The loader binds lazy symbols at once, so only one that it missed leads here.
void darwin_dyld_stub_binder(void) { __builtin_trap(); }

#endif
