// What the AMX instructions do. It is stricter than the hardware, and shares nothing with the kernels.
// An instruction that breaks a rule is recorded as a violation, and has no other effect.
#ifndef __APPLE__

#include "amx.h"

#define BIT(n)                    (1ull << (n))
#define FIELD(value, first, bits) ((value) >> (first) & (BIT(bits) - 1))
#define copy                      __builtin_memcpy

int dprintf(int, const char *, ...), raise(int), pause(void);
void _exit(int);

enum { LINE = 64, FILE_BYTES = 512, Z_ROWS = 64, LANES = 16 };
enum { DEFAULT_NAN = 1 << 25, INEXACT = 1 << 4 };  // in FPCR, and in FPSR
enum { SOUND, WRONG, HANG, DIE };

typedef struct {
    uint8_t x[FILE_BYTES], y[FILE_BYTES];
    float z[Z_ROWS][LANES];
    struct { uint64_t ops[OPS], lanes, useful_lanes; } counts;  // since `set`
    bool on;
} Unit;

static _Thread_local Unit own_unit;
static const char *_Atomic violation;
static _Atomic long units_on;
static struct { long kind, op; _Atomic long after; } fault;

bool amx_violations_are_fatal;
_Atomic uint64_t amx_model_counts[OPS + 2];  // each thread adds its own at `clr`

static void violate(const char *message) {
    const char *none = NULL;
    __c11_atomic_compare_exchange_strong(&violation, &none, message, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (!amx_violations_are_fatal) return;
    dprintf(2, "AMX model: %s\n", message);
    _exit(70);
}

static void power(Unit *unit, unsigned immediate) {
    if (immediate > 1) return violate("an instruction that is not implemented");
    if (immediate == 0) {
        if (unit->on) return violate("a nested set");
        *unit = (Unit){.on = true};
        units_on++;
        return;
    }
    if (!unit->on) return violate("clr while AMX is off");
    for (int op = 0; op < OPS; op++) amx_model_counts[op] += unit->counts.ops[op];
    amx_model_counts[OPS] += unit->counts.lanes;
    amx_model_counts[OPS + 1] += unit->counts.useful_lanes;
    unit->on = false;
    units_on--;
}

static void transfer(Unit *unit, unsigned op, uint64_t operand, bool wrong) {
    uint8_t *memory = (uint8_t *)FIELD(operand, 0, 56);
    bool pair = operand & BIT(62), load = op == LDX || op == LDY || op == LDZ;
    if (op <= LDY && FIELD(operand, 60, 2)) return violate("an operand bit that differs between chips");
    if (pair && (uintptr_t)memory % (2 * LINE)) return violate("a misaligned pair");

    uint8_t *file = op >= LDZ ? (uint8_t *)unit->z : op == LDX || op == STX ? unit->x : unit->y;
    unsigned lines = op >= LDZ ? Z_ROWS : FILE_BYTES / LINE;
    for (unsigned n = 0; n <= pair; n++, memory += LINE) {
        uint8_t *line = file + ((FIELD(operand, 56, 6) + n) & (lines - 1)) * LINE, *to = load ? line : memory;
        copy(to, load ? memory : line, LINE);
        if (wrong) to[1] ^= 2;
    }
}

static void read_vector(void *out, const uint8_t *file, unsigned offset) {
    if (offset + LINE <= FILE_BYTES) return (void)copy(out, file + offset, LINE);
    for (unsigned i = 0; i < LINE; i++) ((uint8_t *)out)[i] = file[(offset + i) % FILE_BYTES];
}

static void multiply_add(float *restrict z, const float *restrict x, float y) {
#pragma clang loop vectorize(enable)
    for (int i = 0; i < LANES; i++) z[i] = __builtin_fmaf(x[i], y, z[i]);
}

// Padding is zeros, so a lane does useful work if neither of its factors is zero.
static unsigned nonzero(const float *values, unsigned count) {
    uint32_t found = 0, bits;
    for (unsigned i = 0; i < count; i++) found += (copy(&bits, values + i, sizeof bits), bits << 1 != 0);
    return found;
}

static void outer_product(Unit *unit, unsigned op, uint64_t operand, bool wrong) {
    bool skips = FIELD(operand, 27, 3), masks = FIELD(operand, 32, 7) || FIELD(operand, 41, 7);
    bool other_widths = op == FMA32 ? FIELD(operand, 60, 2) : !(operand & BIT(62));
    if (skips || masks || other_widths || operand & BIT(63)) return violate("a mode that is not implemented");

    unsigned x_offset = FIELD(operand, 10, 9), y_offset = FIELD(operand, 0, 9);
    unsigned lanes = op == FMA32 ? LANES : 2 * LANES, tile = op == FMA32 ? FIELD(operand, 20, 2) : 0;
    float x[2 * LANES], y[2 * LANES];
    if (op == FMA32) {
        read_vector(x, unit->x, x_offset);
        read_vector(y, unit->y, y_offset);
        for (int j = 0; j < LANES; j++) multiply_add(unit->z[4 * j + tile], x, y[j]);
    } else {
        __fp16 x_halves[2 * LANES], y_halves[2 * LANES];
        read_vector(x_halves, unit->x, x_offset);
        read_vector(y_halves, unit->y, y_offset);
        for (int i = 0; i < 2 * LANES; i++) x[i % 2 * LANES + i / 2] = x_halves[i], y[i] = y_halves[i];
        for (int row = 0; row < Z_ROWS; row++) multiply_add(unit->z[row], x + row % 2 * LANES, y[row / 2]);
    }
    if (wrong) unit->z[tile][0] += 1;
    unit->counts.lanes += lanes * lanes;
    unit->counts.useful_lanes += nonzero(x, lanes) * nonzero(y, lanes);
}

// Not inlined, so that no arithmetic moves across the changes of FPCR.
__attribute__((noinline)) static void execute(uint32_t word, uint64_t operand) {
    Unit *unit = &own_unit;
    unsigned op = FIELD(word, 5, 5);
    long kind = fault.kind && op == fault.op && fault.after-- <= 0 ? fault.kind : SOUND;
    while (kind == HANG) pause();
    if (kind == DIE) raise(SIGILL);

    if (op == POWER) return power(unit, FIELD(word, 0, 5));
    if (!unit->on) return violate("an operation while AMX is off");
    unit->counts.ops[op]++;
    if (op <= STZ) return transfer(unit, op, operand, kind == WRONG);
    if (op == FMA32 || op == FMA16) return outer_product(unit, op, operand, kind == WRONG);
    violate("an instruction that is not implemented");
}

void amx_step(uint32_t word, uint64_t operand) {
    uint64_t control = __builtin_arm_rsr64("fpcr"), status = __builtin_arm_rsr64("fpsr");
    __builtin_arm_wsr64("fpcr", DEFAULT_NAN);
    __builtin_arm_wsr64("fpsr", INEXACT);  // once that is set, qemu uses the host's floating point
    execute(word, operand);
    __builtin_arm_wsr64("fpsr", status);
    __builtin_arm_wsr64("fpcr", control);
}

// Make `op` go wrong, after it has run soundly `after` times.
void amx_model_inject(long kind, long op, long after) {
    fault.op = op;
    fault.after = after;
    fault.kind = kind;
}

// The first rule that was broken since the previous call, or null. Call it when no kernel is running.
const char *amx_model_take_violation(void) {
    if (units_on) violate("a return without clr");
    own_unit.on = false;
    units_on = 0;
    return __c11_atomic_exchange(&violation, NULL, __ATOMIC_SEQ_CST);
}

#endif
