// Rounds queries, keys and values for int8 attention, and fills its KV cache.
//
// Kernel gpt2asm_stow_<tier>, with Stow arguments, computes what arm64/stow.S describes. A page of keys suits the
// tiles of both tiers: its bytes are flipped for AVX2's, and it ends with the totals that VNNI's subtract.
#include "x86_64/tiered/rotation.h"

#define settings rbx                    // Stow
#define place    rbp                    // the current Row
#define left     r12                    // rows
#define rotated  r13                    // the scratch
#define region   r14                    // the offset of this layer and head in the cache
#define heads    r15                    // of keys and values, still to do
#define cache    rcx
#define slot     rdx
#define target   r9
#define flip     xmm9

#define head_query Convert_size         // a local, after this token's Convert: the floats of this head's query

// Move the Convert in the frame on by so many tokens.
.macro advance_convert tokens
        mov     rax, \tokens
        imul    rax, [settings + Stow_input_stride]
        add     [rsp + Convert_input], rax
        mov     rax, \tokens
        imul    rax, [settings + Stow_query_stride]
        add     [rsp + Convert_out], rax
.endm

.macro stow_key
        mov     target, slot
        shr     target, 4
        imul    target, [cache + Cache_page_stride]
        add     target, region
        add     target, [cache + Cache_keys]
        mov     eax, edx
        and     eax, 15
        lea     target, [target + 4 * rax]
        vmovdqa xmm4, CONSTANT(BYTES_1)
        vpxor   xmm5, xmm5, xmm5                // 128 times the sum of its bytes
        xor     eax, eax
1:      round16 rotated+4*index
        vpmaddubsw xmm1, xmm4, xmm0
        vpmaddwd xmm1, xmm1, CONSTANT(WORDS_128)
        vpaddd  xmm5, xmm5, xmm1
        vpxor   xmm0, xmm0, flip
    .irp quad, 0, 1, 2, 3
        vpextrd dword ptr [target + 64 * \quad], xmm0, \quad
    .endr
        add     target, 4 * 64
        repeat_across_row 1b, 16
        vphaddd xmm5, xmm5, xmm5
        vphaddd xmm5, xmm5, xmm5
        vmovss  dword ptr [target], row_scale
        vmovd   dword ptr [target + 64], xmm5
.endm

// Four slots share each lane of the values, and other threads may have the other three. `store_own_bytes` rounds 16
// values into this slot's byte of each lane at `target`. AVX-512 does so in one store, after `find_own_bytes`.
#if VECTOR == 32
.macro store_own_bytes
        round16 rotated+4*index
        mov     r10d, edx
        and     r10d, 3
    .irp lane, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vpextrb byte ptr [target + r10 + 4 * \lane], xmm0, \lane
    .endr
.endm
#else
#define own_shift m10                   // bits
#define own_bytes k1

.macro find_own_bytes
        lea     eax, [8 * slot]
        and     eax, 24
        vpbroadcastd own_shift, eax
        vpternlogd m0, m0, m0, 0xff
        vpsrld  m0, m0, 24
        vpsllvd m0, m0, own_shift
        vpmovb2m own_bytes, m0
.endm

.macro store_own_bytes
        round_to_integers m0, rotated+4*index
        vpsllvd m0, m0, own_shift
        vmovdqu8 [target]{own_bytes}, m0
.endm
#endif

.macro stow_value
        mov     rax, [cache + Cache_scales]
        add     rax, region
        vmovss  dword ptr [rax + 4 * slot], row_scale
        mov     target, slot
        shr     target, 2
        shl     target, 6
        add     target, region
        add     target, [cache + Cache_values]
        xor     eax, eax
1:      store_own_bytes
        add     target, [cache + Cache_group_stride]
        repeat_across_row 1b, 16
.endm

// Ask for this head's three parts of the next token. A long pass's floats have left the L2 cache by now.
.macro prefetch_next_token
        mov     source, [rsp + head_query]
        add     source, [settings + Stow_input_stride]
        mov     r10, [settings + Stow_query_width]
        mov     r11, [settings + Stow_key_width]
        add     r11, r10
        xor     eax, eax
1:      prefetcht0 [source]
        prefetcht0 [source + 4 * r10]
        prefetcht0 [source + 4 * r11]
        add     source, 64
        repeat_across_row 1b, 16
.endm

// Rotate this head's key, or its value, which lies the keys' width further on.
.macro rotate_part is_value
        mov     source, [settings + Stow_query_width]
    .if \is_value
        add     source, [settings + Stow_key_width]
    .endif
        shl     source, 2
        add     source, [rsp + head_query]
        call    TIERED(rotate_row)
.endm

function TIERED(stow), export=1
        prologue saved=6, locals=Convert_size+8
        mov     settings, args
        mov     rotated, scratch
        mov     left, rows
        imul    place, row, Row_size
        add     place, [settings + Stow_rows]
        mov     r10, [settings + Stow_convert]
    .irp field, out, out_stride, input, input_stride, centre, smooth, channels
        copy    rsp, Convert_\field, r10, Convert_\field
    .endr
        advance_convert row
L(token):
        mov     heads, [settings + Stow_key_heads]
        mov     args, rsp
        mov     scratch, rotated
        xor     edx, edx
        mov     rows, [settings + Stow_query_heads]
        call    qword ptr [settings + Stow_kernel]

        mov     args, rsp
        mov     scratch, rotated
        mov     cache, [settings + Stow_cache]
        mov     slot, [place + Row_slot]
        mov     region, [settings + Stow_layer]
        imul    region, [cache + Cache_layer_stride]
        vpbroadcastd flip, dword ptr [settings + Stow_flip]
#if VECTOR == 64
        find_own_bytes
#endif
        copy    rsp, head_query, rsp, Convert_input
L(head):
        prefetch_next_token
        rotate_part is_value=0
        stow_key
        rotate_part is_value=1
        stow_value
        mov     rax, [rsp + Convert_input_stride]
        add     [rsp + head_query], rax
        add     region, [cache + Cache_head_stride]
        dec     heads
        jnz     L(head)

        advance_convert 1
        add     place, Row_size
        dec     left
        jnz     L(token)
        vzeroupper
        epilogue
endfunc
