// The loops around the tiles, which serve every arithmetic and both tiers.
//
// void multiply(const Product *product)
//   Takes the panels in order, and sweeps each down all the rows, so that a panel comes from memory once
//   and from the cache afterwards. Meanwhile the tiles prefetch the panel that comes next.
//   A single row uses each weight once, so it waits for memory, which is fastest in a few long streams. Its
//   panels are cut into four runs, and the stream tile takes one from each, side by side. Each stream
//   is then a quarter of the item: on Zen 3, streams as short as one int8 panel are read a fifth more slowly.
//   Needs at least one row. With no panels it does nothing.
#include "x86_64/tile.h"

#define table  rbp                      // the tiles in use, indexed by their rows
#define done   r14                      // panels finished
#define row    r15                      // rows finished in this sweep
#define run    r15                      // before any sweep: the panels in one of a single row's runs
#define HEIGHT [rsp]                    // of the tallest tile
#define WIDTH  [rsp + 8]                // panels in this sweep

// Put in `result` the address of row or panel `index` of one of the Product's matrices.
.macro locate result, index, matrix, stride
        mov     \result, \index
        imul    \result, [product + \stride]
        add     \result, [product + \matrix]
.endm

// Ask for the lines to which a tile's rax rows of sums will be copied. They arrive while it computes, where the
// copy itself would have nothing to do but wait. Clobbers r8-r10.
.macro prefetch_destination
        cmp     qword ptr [product + Product_destination], 0
        je      3f
        locate  r8, row, Product_destination, Product_destination_stride
        imul    r9, done, 64
        add     r8, r9
        mov     r10, rax
1:      prefetcht1 [r8]
        cmp     qword ptr WIDTH, STREAM_PANELS
        jb      2f
    .irp line, 1, 2, 3
        prefetcht1 [r8 + 64 * \line]
    .endr
2:      add     r8, [product + Product_destination_stride]
        dec     r10
        jnz     1b
3:
.endm

function multiply
        prologue saved=6, locals=16
        mov     product, rdi
        xor     r14d, r14d
        cmp     qword ptr [product + Product_rows], 1
        jne     L(pace)

        mov     run, [product + Product_panel_count]
        shr     run, 2
        jz      L(pace)
        mov     panel_gap, run
        imul    panel_gap, [product + Product_panel_stride]
        imul    sum_gap, run, 64
L(stream):
        imul    target, done, 64
        mov     start, target
        add     target, [product + Product_out]
        add     start, [product + Product_start]
        mov     rax, start
    .rept STREAM_PANELS
        prefetcht0 [rax]                        // an int8 tile ends with its bias, and would wait for it
        add     rax, sum_gap
    .endr
        mov     in0, [product + Product_input]
        locate  panel, done, Product_panels, Product_panel_stride
        mov     rax, [product + Product_tiles]
        call    qword ptr [rax + Tiles_stream]
        inc     done
        cmp     done, run
        jb      L(stream)
        shl     done, 2                         // up to three panels are left for the basic tile

L(pace):
        mov     rcx, [product + Product_tiles]
        mov     rcx, [rcx + Tiles_height]
        mov     HEIGHT, rcx
        mov     rax, [product + Product_rows]
        lea     eax, [rax + rcx - 1]
        xor     edx, edx
        div     ecx
        mov     ecx, eax                        // tiles in a sweep
        add     eax, STRETCH - 1
        xor     edx, edx
        div     ecx
        mov     pace, 64                        // so that one sweep prefetches one panel ...
        cmp     rax, pace
        cmovb   pace, rax                       // ... or, if it is short, as much as it can with no gaps
        jmp     L(more_panels)

L(sweep):                                       // rax = panels left
        mov     table, [product + Product_tiles]
        mov     r8, [product + Product_rows]
        mov     rcx, [table + Tiles_basic_panels]
        cmp     rax, STREAM_PANELS
        jb      1f
        cmp     r8, [table + Tiles_stream_rows]
        ja      1f
        add     table, Tiles_stream - Tiles_basic
        mov     ecx, STREAM_PANELS
1:      add     table, Tiles_basic - 8
        mov     WIDTH, rcx
        lea     rdx, [done + rcx]
        locate  coming, rdx, Product_panels, Product_panel_stride
        cmp     rax, rcx
        cmovbe  coming, [product + Product_next]
        xor     r15d, r15d

L(tile):                                        // r8 = rows left
        imul    rax, done, 64
        locate  target, row, Product_out, Product_out_stride
        add     target, rax
        locate  start, row, Product_start, Product_start_stride
        add     start, rax
        locate  in0, row, Product_input, Product_input_stride
        locate  panel, done, Product_panels, Product_panel_stride
        // The last two tiles share their rows evenly, since a very short tile has too few independent sums
        // to keep the multipliers busy.
        mov     rax, r8
        shr     rax, 1
        cmp     rax, HEIGHT
        cmova   rax, HEIGHT
        cmp     r8, HEIGHT
        cmovbe  rax, r8
        prefetch_destination
        add     row, rax
        call    qword ptr [table + 8 * rax]
        mov     r8, [product + Product_rows]
        sub     r8, row
        jnz     L(tile)

        add     done, WIDTH
L(more_panels):
        mov     rax, [product + Product_panel_count]
        sub     rax, done
        jg      L(sweep)
        vzeroupper
        epilogue
endfunc
