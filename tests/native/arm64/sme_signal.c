// A signal handler that overwrites the vector registers, and counts the times that it interrupts streaming mode.
#ifndef __APPLE__

#include <stddef.h>
#include <stdint.h>

enum { SA_SIGINFO = 4, SA_RESTART = 0x10000000, SVE_MAGIC = 0x53564501, SVE_STREAMING = 1 };

typedef struct { uint32_t magic, size; uint16_t length, flags; } Record;
typedef struct { uint8_t registers[464], records[]; } Context;
typedef struct { void (*handler)(int, void *, Context *); uint64_t mask[16]; int flags; void *restorer; } Action;

int sigaction(int, const Action *, Action *);

_Atomic long sme_interruptions;

static void handle(int number, void *info, Context *context) {
    (void)number, (void)info;
    __asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23\n movi v\\n\\().16b, #255\n.endr"
                     ::: "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7",
                         "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23");
    for (Record *record = (Record *)context->records; record->magic; record = (void *)record + record->size)
        if (record->magic == SVE_MAGIC && record->flags & SVE_STREAMING) sme_interruptions++;
}

int sme_watch(int number) {
    static const Action action = {handle, {0}, SA_SIGINFO | SA_RESTART, NULL};
    return sigaction(number, &action, NULL);
}

#endif
