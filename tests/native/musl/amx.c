// amx: with the test library preloaded, run AMX words and then an illegal one. It prints what the model
// copied, and then that the program's own handler got the illegal word.

enum { SIGILL = 4, LDX = 0, STX = 2, POWER = 17 };

void *signal(int, void (*)(int)), _exit(int);
int dprintf(int, const char *, ...);
int __libc_start_main(int (*)(int, char **), int, char **);

#define WORD(op, operand) (0x00201000 | (op) << 5 | (operand))

static _Alignas(128) char source[64] = "copied", copy[64];

static void on_illegal_instruction(int number) {
    dprintf(1, "signal %d\n", number);
    _exit(0);
}

static int run(int count, char **arguments) {
    signal(SIGILL, on_illegal_instruction);
#pragma nounroll
    for (int pass = 0; pass < 2; pass++) {  // the first traps, and the second runs the patched words
        __asm__ volatile(
            "mov x9, %0; mov x10, %1; .inst %c2; .inst %c3; .inst %c4; .inst %c5"
            :
            : "r"(source), "r"(copy), "i"(WORD(POWER, 0)), "i"(WORD(LDX, 9)), "i"(WORD(STX, 10)), "i"(WORD(POWER, 1))
            : "x9", "x10", "memory");
        dprintf(1, "%s\n", copy);
        source[0] = 'C';
    }
    __asm__ volatile("udf 0");
    return 1;
}

void start(long *stack) { __libc_start_main(run, stack[0], (char **)stack + 1); }

__asm__(".globl _start\n_start: mov x0, sp\n b start");
