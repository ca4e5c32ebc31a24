// The scalar part of pruning, for both tiers. arm64/cutoff.S says what each function computes.
//
// Both take the Sampler in rdi, the list in rsi and its length in rdx, and preserve them. They clobber the other
// caller-saved general registers, and xmm0-xmm3.
#include "x86_64/asm.h"
#include "constants.h"
#include "structs.h"

#define settings rdi
#define list     rsi
#define length   rdx
#define index    rcx

#define spare    r8                     // each pass moves the list here, and then the two change places
#define which    r9                     // the byte that this pass sorts by
#define digits   r10                    // that byte of the first weight
#define PLACES   rsp                    // int32 for each value of that byte: a count, and then the next place

// Preserves xmm0.
function sort_descending
        prologue locals=4*256
        lea     spare, [list + 4 * length]
        xor     r9d, r9d
L(pass):
        lea     digits, [list + which]
        mov     ecx, 128
1:      dec     index
        mov     qword ptr [PLACES + 8 * index], 0
        jnz     1b
L(count):
        movzx   eax, byte ptr [digits + 4 * index]
        inc     dword ptr [PLACES + 4 * rax]
        inc     index
        cmp     index, length
        jb      L(count)

        xor     eax, eax
        mov     ecx, 255
L(place):                                       // the highest digit goes first
        mov     r11d, [PLACES + 4 * index]
        mov     [PLACES + 4 * index], eax
        add     eax, r11d
        dec     index
        jns     L(place)

        xor     ecx, ecx
L(move):
        movzx   eax, byte ptr [digits + 4 * index]
        mov     r11d, [PLACES + 4 * rax]
        inc     dword ptr [PLACES + 4 * rax]
        mov     eax, [list + 4 * index]
        mov     [spare + 4 * r11], eax
        inc     index
        cmp     index, length
        jb      L(move)

        xchg    list, spare
        inc     which
        cmp     which, 4
        jb      L(pass)
        epilogue
endfunc

#define kept  r8
#define total xmm0                      // and then the goal, and then the highest that it might be
#define doubt xmm1                      // and then the lowest that the goal might be
#define sum   xmm2

// Add the next weight of the list to `into`.
.macro add_next into
        vmovss  xmm3, dword ptr [list + 4 * index]
        vcvtss2sd xmm3, xmm3, xmm3
        vaddsd  \into, \into, xmm3
        inc     index
.endm

// The estimate comes in xmm0. Returns the least weight in xmm0, and the surplus or -1 in rax.
function find_cutoff
        prologue
        test    length, length
        jz      L(in_doubt)
        call    sort_descending
        mov     kept, [settings + Sampler_top_k]
        test    kept, kept
        cmovz   kept, length
        cmp     kept, length
        cmova   kept, length
        cmp     qword ptr [settings + Sampler_top_p], 0
        je      L(ties)

        vxorps  sum, sum, sum
        movabs  rax, PRUNE_DOUBT
        vmovq   xmm3, rax
        vcvtsi2sd doubt, sum, qword ptr [settings + Sampler_ids]
        vmulsd  doubt, doubt, xmm3
        vucomisd total, sum
        jne     L(goal)
        vxorps  doubt, doubt, doubt
        xor     ecx, ecx
1:      add_next total
        cmp     index, kept
        jb      1b
L(goal):
        vmulsd  total, total, qword ptr [settings + Sampler_top_p]
        vmulsd  xmm3, total, doubt
        vsubsd  doubt, total, xmm3
        vaddsd  total, total, xmm3
        xor     ecx, ecx
1:      cmp     index, kept
        jae     L(in_doubt)
        add_next sum
        vucomisd sum, doubt
        jb      1b
        vucomisd sum, total
        jb      L(in_doubt)
        mov     kept, index

L(ties):
        mov     ecx, [list + 4 * kept - 4]
        vmovd   xmm0, ecx
        mov     rax, kept
1:      cmp     rax, length
        jae     2f
        cmp     ecx, [list + 4 * rax]
        jne     2f
        inc     rax
        jmp     1b
2:      sub     rax, kept
        jmp     L(done)
L(in_doubt):
        mov     rax, -1
L(done):
        epilogue
endfunc
