// Rounds queries, keys and values for int8 attention, and fills its KV cache.
//
// Kernel gpt2asm_stow_neon, with Stow arguments. Each row of the block holds a token's queries, keys and values, as
// the QKV matmul left them. Each head of each is rounded by itself, just as convert.S rounds a row. The Convert's
// centre is 0, and its `smooth` pads a head to whole rotations: it is 1 for the head's own channels, and then 0.
//   The queries go through the Stow's kernel, since they are a product's input.
//   The keys and values go to slot rows[row + r].slot. See Cache for their layouts.
// Scratch: one rotated head.
#include "arm64/rotation.h"

settings    .req x19                    // Stow
place       .req x20                    // the current Row
tokens      .req x21                    // still to do
work        .req x22                    // the scratch
cache       .req x23
heads       .req x24                    // of keys and values, still to do
key         .req x2                     // this head's floats ...
key_place   .req x3                     // ... and where its first bytes go
byte_place  .req x4                     // where its value's first byte goes ...
scale_place .req x5                     // ... and its value's scale
target      .req x7

// Move the Convert in the frame on by so many tokens. Clobbers x6-x8.
.macro advance_convert count
        load_fields x6, x7, settings, Stow_query_stride, Stow_input_stride
        ldr     x8, [sp, #Convert_out]
        madd    x8, \count, x6, x8
        str     x8, [sp, #Convert_out]
        ldr     x8, [sp, #Convert_input]
        madd    x8, \count, x7, x8
        str     x8, [sp, #Convert_input]
.endm

// Find this token's three places in the first head's region.
.macro find_places
        ldr     x6, [place, #Row_slot]
        ldr     x7, [settings, #Stow_layer]
        load_fields x8, x9, cache, Cache_layer_stride, Cache_page_stride
        mul     x7, x7, x8
        load_fields key_place, byte_place, cache, Cache_keys, Cache_values
        ldr     scale_place, [cache, #Cache_scales]
        lsr     x8, x6, #4
        madd    key_place, x8, x9, key_place
        and     x8, x6, #15
        add     key_place, key_place, x8, lsl #2
        lsr     x8, x6, #2
        add     byte_place, byte_place, x8, lsl #6
        and     x8, x6, #3
        add     byte_place, byte_place, x8
        add     scale_place, scale_place, x6, lsl #2
        advance_places x7
.endm

.macro advance_places bytes
    .irp cursor, key_place, byte_place, scale_place
        add     \cursor, \cursor, \bytes
    .endr
.endm

function stow_neon, export=1
        prologue saved=6, locals=Convert_size
        mov     settings, args
        mov     work, scratch
        mov     tokens, rows
        load_fields place, cache, settings, Stow_rows, Stow_cache
        mov     x6, #Row_size
        madd    place, row, x6, place
        ldr     x6, [settings, #Stow_convert]
    .irp field, out, out_stride, input, input_stride, centre, smooth, channels
        ldr     x7, [x6, #Convert_\field]
        str     x7, [sp, #Convert_\field]
    .endr
        advance_convert row
L(token):
        load_fields rows, heads, settings, Stow_query_heads, Stow_key_heads
        mov     args, sp
        mov     scratch, work
        mov     row, #0
        ldr     x6, [settings, #Stow_kernel]
        blr     x6

        mov     args, sp
        mov     scratch, work
        find_places
        load_fields x6, x13, settings, Stow_query_width, Stow_key_width
        ldr     key, [sp, #Convert_input]
        add     key, key, x6, lsl #2
L(head):
        mov     in, key
        bl      rotate_row
        mov     target, key_place
        mov     x14, #64
1:      round16
    .irp quad, 0, 1, 2, 3
        st1     {v0.s}[\quad], [target], x14
    .endr
        b.ne    1b
        str     row_scale, [target]

        // Four slots share each lane, and other threads may have the other three. So the bytes go one by one.
        add     in, key, x13, lsl #2
        bl      rotate_row
        str     row_scale, [scale_place]
        mov     target, byte_place
        ldr     x15, [cache, #Cache_group_stride]
        mov     x14, #4
2:      round16
        mov     x16, target
    .irp lane, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        st1     {v0.b}[\lane], [x16], x14
    .endr
        add     target, target, x15
        b.ne    2b

        ldr     x6, [sp, #Convert_input_stride]
        add     key, key, x6
        ldr     x6, [cache, #Cache_head_stride]
        advance_places x6
        subs    heads, heads, #1
        b.ne    L(head)

        mov     x9, #1
        advance_convert x9
        add     place, place, #Row_size
        subs    tokens, tokens, #1
        b.ne    L(token)
        epilogue
endfunc
