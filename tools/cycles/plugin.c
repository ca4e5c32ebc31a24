// A qemu plug-in that counts how often each translated block runs, on one thread.
//
// Whenever the guest calls getppid, it appends a line "address instructions count" for each block that has
// run since the last call, and then a line "-", to the file that its one argument names: out=PATH.
#include <stddef.h>
#include <stdint.h>

// conda-forge's qemu ships no header, and the toolchain has no libc's, so these are declared by hand.
typedef uint64_t plugin_id;
struct tb;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct tb *, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t number));
uint64_t qemu_plugin_tb_vaddr(const struct tb *);
size_t qemu_plugin_tb_n_insns(const struct tb *);
void *malloc(size_t);
void *fopen(const char *, const char *);
int fprintf(void *, const char *, ...);
int fflush(void *);

int qemu_plugin_version = 4;

enum { GETPPID = 173 };

static struct block {
    uint64_t address, instructions, count;
    struct block *next;
} *blocks;
static void *out;

static void count(unsigned cpu, void *block) { ((struct block *)block)->count++; }

static void translated(plugin_id id, struct tb *tb) {
    struct block *block = malloc(sizeof *block);
    *block = (struct block){qemu_plugin_tb_vaddr(tb), qemu_plugin_tb_n_insns(tb), 0, blocks};
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_cb(tb, count, 0, block);
}

static void system_call(plugin_id id, unsigned cpu, int64_t number) {
    if (number != GETPPID) return;
    for (struct block *block = blocks; block; block = block->next) {
        if (block->count) fprintf(out, "%lu %lu %lu\n", block->address, block->instructions, block->count);
        block->count = 0;
    }
    fprintf(out, "-\n");
    fflush(out);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    if (argc != 1 || !(out = fopen(argv[0] + sizeof "out", "w"))) return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, system_call);
    return 0;
}
