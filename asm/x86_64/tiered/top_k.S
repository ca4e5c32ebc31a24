// The k likeliest ids of each row, without ever storing a row of logits.
//
// Kernels gpt2asm_shortlist_<tier> and gpt2asm_merge_<tier>, with Measures arguments.
// arm64/top_k.S says what each computes.
#include "x86_64/tiered/measures.h"

#define list   r14                      // the next Entry
#define left   r15                      // entries still wanted
#define logits r10                      // of this row. `values` are their keys, on the stack

#define LOWEST_BITS 0xff800000          // -infinity

// list = this row's list for this chunk, after find_row.
.macro find_list
        mov     list, [measures + Measures_list_stride]
        imul    list, rax
        add     list, [measures + Measures_lists]
.endm

.macro make_keys at, unused
        vaddps  m0, key_offset, [logits + 4 * rax + \at]
        vmovups [values + 4 * rax + \at], m0
.endm

function TIERED(shortlist), export=1
        prologue saved=6, locals=4*(MOST_CHUNK_IDS+16)
        begin_chunk
        mov     logits, values
        mov     values, rsp
L(shortlist_row):
        find_row
        find_list
        xor     eax, eax
1:      each_vector make_keys
        repeat_across 1b

        mov     left, [measures + Measures_k]
L(take):
        call    TIERED(row_maximum)
        vucomiss xmm13, dword ptr [reading + Reading_floor]
        jb      L(listed)                               // as it is for a NaN, and when no id is left
        call    TIERED(row_find)
        mov     r11d, [logits + 4 * found]
        mov     dword ptr [values + 4 * found], LOWEST_BITS
        add     found, column
        mov     [list + Entry_score], r11d
        mov     [list + Entry_id], eax
        add     list, Entry_size
        dec     left
        jnz     L(take)
        vmovss  dword ptr [reading + Reading_floor], xmm13
L(listed):
        mov     dword ptr [list + Entry_score], LOWEST_BITS
        mov     dword ptr [list + Entry_id], -1
        add     logits, stride
        next_row L(shortlist_row)
        vzeroupper
        epilogue
endfunc

#define top r8                          // the next Entry of the result, in place of `column`

// Make `list` the next entry of chunk rax, whose Tally is at r10, and its key that chunk's value.
.macro offer
        mov     [r10 + Tally_next], list
        vaddss  xmm0, xmm7, dword ptr [list + Entry_score]
        vmovss  dword ptr [values + 4 * rax], xmm0
.endm

function TIERED(merge), export=1
        prologue saved=6
        begin_join
L(merge_row):
        find_row
        find_list
        mov     r10, tally
        xor     eax, eax
1:      offer
        add     list, [measures + Measures_list_stride]
        add     r10, Tally_size
        repeat_across 1b, 1

        mov     left, [measures + Measures_k]
        imul    top, left, Entry_size
        imul    top, row
        add     top, [measures + Measures_top]
L(next_best):
        call    TIERED(row_maximum)
        call    TIERED(row_find)
        imul    r10, found, Tally_size
        add     r10, tally
        mov     list, [r10 + Tally_next]
        vcvtss2sd xmm0, xmm0, dword ptr [list + Entry_score]
        vcvtss2sd xmm1, xmm0, dword ptr [reading + Reading_largest]
        vsubsd  xmm0, xmm0, xmm1
        vsubsd  xmm0, xmm0, qword ptr [reading + Reading_log_total]
        vcvtsd2ss xmm0, xmm0, xmm0
        mov     r11d, [list + Entry_id]
        vmovss  dword ptr [top + Entry_score], xmm0
        mov     [top + Entry_id], r11d
        test    r11d, r11d
        js      1f                                      // only logits that are not finite can empty every list
        add     list, Entry_size
1:      offer
        add     top, Entry_size
        dec     left
        jnz     L(next_best)
        next_row L(merge_row)
        vzeroupper
        epilogue
endfunc
