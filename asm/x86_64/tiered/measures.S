// Ranks, entropy and the probability of two sets of ids, without ever storing a row of logits.
//
// Kernels gpt2asm_target_logit_<tier>, gpt2asm_rank_<tier>, gpt2asm_survey_<tier> and gpt2asm_conclude_<tier>,
// with Measures arguments. arm64/measures.S says what each computes.
#include "x86_64/tiered/exp.h"
#include "x86_64/tiered/log.h"
#include "x86_64/tiered/measures.h"

#define sums     rbp                    // the scratch
#define this_row r12
#define last_row r13                    // one past the block's last
#define sum      r14                    // where the matmul will leave the target's logit

#define GROUP_STRIDE (4 * (64 + 16))    // of the scratch, for a block of up to 64 columns

function TIERED(target_logit), export=1
        prologue saved=5
        mov     measures, args
        mov     sums, scratch
        mov     this_row, row
        lea     last_row, [row + rows]
L(target_row):
        mov     rax, [measures + Measures_targets]
        mov     column, [rax + 8 * this_row]
        mov     columns, column
        and     column, -64
        and     columns, 63
        mov     rows, [measures + Measures_band]
        dec     rows
        and     rows, this_row
        mov     row, this_row
        sub     row, rows
        imul    sum, rows, GROUP_STRIDE
        add     sum, sums
        lea     sum, [sum + 4 * columns]
        inc     rows
        inc     columns
        mov     args, [measures + Measures_matmul]
        mov     scratch, sums
        call    qword ptr [measures + Measures_kernel]

        imul    rax, this_row, Reading_size
        add     rax, [measures + Measures_readings]
        mov     r10d, [sum]
        mov     [rax + Reading_target], r10d
        inc     this_row
        cmp     this_row, last_row
        jb      L(target_row)
        epilogue
endfunc

#undef sums

// Both tiers count eight lanes at a time, since AVX-512's comparisons take another form and this loop is short.
function TIERED(rank), export=1
        prologue saved=4
        begin_chunk
        vmovaps ymm4, CONSTANT(LANE_NUMBERS)
        vmovaps ymm5, CONSTANT(MINUS_INFINITY)
L(rank_row):
        find_row
        vmovups [values + 4 * count], ymm5              // so that the spare lanes come last
        vbroadcastss ymm6, dword ptr [reading + Reading_target]
        vaddps  ymm6, ymm6, ymm7                        // the target's key
        mov     r10, [measures + Measures_targets]
        mov     r10, [r10 + 8 * row]
        sub     r10, column                             // the number that its lane would have
        zero16
        xor     eax, eax
1:      vaddps  ymm0, ymm7, [values + 4 * rax]
        vmovd   xmm2, r10d
        vpbroadcastd ymm2, xmm2
        vpcmpgtd ymm2, ymm2, ymm4                       // the lower ids
        vcmpeqps ymm1, ymm0, ymm6
        vcmpgtps ymm0, ymm0, ymm6
        vblendvps ymm0, ymm0, ymm2, ymm1                // in a tie, the lower id decides
        vpsubd  ymm14, ymm14, ymm0                      // a true lane is -1
        sub     r10, 8
        repeat_across 1b, 8
        fold16  vpaddd
        vmovd   dword ptr [tally + Tally_ahead], xmm0
        add     values, stride
        next_row L(rank_row)
        vzeroupper
        epilogue
endfunc

#define spaced r14                      // the two sets, from this chunk's first id
#define bare   r15

.macro survey_vector at, moment_sum, spaced_sum, bare_sum
        vmovups m0, [values + 4 * rax + \at]
        vsubps  m0, m0, largest
        vmaxps  m12, lowest, m0                         // a spare lane's -infinity, times 0, would be a NaN
        vector_exp
        vfmadd231ps \moment_sum, m0, m12
        vfmadd231ps \spaced_sum, m0, [spaced + 4 * rax + \at]
        vfmadd231ps \bare_sum, m0, [bare + 4 * rax + \at]
.endm

// Fold a sum into a field of the Tally. Only AVX2 has lanes in `high`.
.macro store_sum field, low, high
        vmovaps m14, \low
        vmovaps m15, \high
        fold16
        vmovss  dword ptr [tally + \field], xmm0
.endm

function TIERED(survey), export=1
        prologue saved=6
        begin_chunk
        mov     spaced, [measures + Measures_spaced]
        mov     bare, [measures + Measures_bare]
        lea     spaced, [spaced + 4 * column]
        lea     bare, [bare + 4 * column]
        prepare_exp
L(survey_row):
        find_row
        call    TIERED(row_maximum)
    .irp lanes, xmm3, xmm4, xmm5, xmm6, xmm14, xmm15
        vxorps  \lanes, \lanes, \lanes
    .endr
        xor     eax, eax
1:      survey_vector 0, m14, m3, m5
#if VECTOR == 32
        survey_vector 32, m15, m4, m6
#endif
        repeat_across 1b
        store_sum Tally_moment, m14, m15
        store_sum Tally_spaced, m3, m4
        store_sum Tally_bare, m5, m6
        add     values, stride
        next_row L(survey_row)
        vzeroupper
        epilogue
endfunc

#undef spaced
#undef bare
#define maxima    r14                   // this row's, in the Head
#define sums      r15
#define total     xmm8
#define moment    xmm9
#define spaced    xmm10
#define bare      xmm11
#define log_total xmm14

.macro copy_maxima at, unused
        vmovups m0, [maxima + 4 * rax + \at]
        vmovups [values + 4 * rax + \at], m0
.endm

// Store the log of `share` over the total. Clobbers rax, r10 and xmm0-xmm5.
.macro store_log_share share, field
        vmaxss  xmm0, \share, dword ptr CONSTANT(LEAST_SHARE)
        vcvtss2sd xmm0, xmm0, xmm0
        log_f64
        vsubsd  xmm0, xmm0, log_total
        vcvtsd2ss xmm0, xmm0, xmm0
        vmovss  dword ptr [reading + \field], xmm0
.endm

function TIERED(conclude), export=1
        prologue saved=6
        begin_join
        vmovaps scale, CONSTANT(ONE)
L(conclude_row):
        find_row
        mov     r10, [measures + Measures_head]
        mov     maxima, row
        imul    maxima, [r10 + Head_stride]
        mov     sums, maxima
        add     maxima, [r10 + Head_maxima]
        add     sums, [r10 + Head_sums]
        xor     eax, eax
1:      each_vector copy_maxima                         // `loss` needs them as they are, so work on a copy
        repeat_across 1b
        call    TIERED(row_maximum)
        vmovss  dword ptr [reading + Reading_largest], xmm13
        call    TIERED(row_exponentials)

    .irp lanes, total, moment, spaced, bare
        vxorps  \lanes, \lanes, \lanes
    .endr
        mov     r10d, 1                                 // the rank
        xor     eax, eax
L(join):
        vmovss  xmm0, dword ptr [values + 4 * rax]      // the chunk's scale
        vmovss  xmm1, dword ptr [sums + 4 * rax]
        vmovss  xmm2, dword ptr [maxima + 4 * rax]
        vsubss  xmm2, xmm2, xmm13
        vfmadd213ss xmm2, xmm1, dword ptr [tally + Tally_moment]    // its moment, about the row's largest logit
        vfmadd231ss total, xmm0, xmm1
        vfmadd231ss moment, xmm0, xmm2
        vfmadd231ss spaced, xmm0, dword ptr [tally + Tally_spaced]
        vfmadd231ss bare, xmm0, dword ptr [tally + Tally_bare]
        add     r10d, [tally + Tally_ahead]
        add     tally, Tally_size
        repeat_across L(join), 1
        mov     [reading + Reading_rank], r10

        vcvtss2sd xmm6, total, total
        vmovaps xmm0, xmm6
        log_f64
        vmovaps log_total, xmm0
        vmovsd  qword ptr [reading + Reading_log_total], log_total
        vcvtss2sd xmm0, moment, moment
        vdivsd  xmm0, xmm0, xmm6
        vsubsd  xmm0, log_total, xmm0
        vcvtsd2ss xmm0, xmm0, xmm0
        vmovss  dword ptr [reading + Reading_entropy], xmm0
        store_log_share spaced, Reading_spaced
        store_log_share bare, Reading_bare
        next_row L(conclude_row)
        vzeroupper
        epilogue
endfunc
