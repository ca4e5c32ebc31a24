// The fp32 matmul on AMX. block.h has its arguments. Its chains, and so its bits, are those of NEON.
//
// Kernel gpt2asm_matmul_f32_amx. The weights are the usual panels of [k][16], two to a strip.
// One turn of the loop takes four k, with 8 pair loads for 16 outer products:
//
//   X0-X3   the first panel's four k        Z tile 0   rows 0-15,  channels 0-15
//   X4-X7   the second panel's              Z tile 1   rows 0-15,  channels 16-31
//   Y0-Y7   for each k, rows 0-15           Z tile 2   rows 16-31, channels 0-15
//           and then rows 16-31             Z tile 3   rows 16-31, channels 16-31
//
// The unit reaches its peak only with all four tiles in rotation.
#include "arm64/amx/block.h"

second  .req x13                        // the cursor in the second panel
ahead   .req x14
panel_stride .req x15

.macro outer_products k, halves
        load_pair AMX_LDY, 2*\k, inputs, 128*\k
        amx_fma32 0, \k, 2*\k
        amx_fma32 1, \k+4, 2*\k
    .if \halves == 2
        amx_fma32 2, \k, 2*\k+1
        amx_fma32 3, \k+4, 2*\k+1
    .endif
.endm

// The loop over the depth, for a tile of one or two halves of 16 rows.
.macro over_depth halves
1:      cmp     left, #AMX_AHEAD/64             // near a strip's end, prefetch the next strip
        csel    ahead, weights, second, hi
        add     ahead, ahead, #AMX_AHEAD
        prfm    pldl2keep, [ahead]
        prfm    pldl2keep, [ahead, #128]
        add     ahead, ahead, panel_stride
        prfm    pldl2keep, [ahead]
        prfm    pldl2keep, [ahead, #128]
    .irp k, 0, 2
        load_pair AMX_LDX, \k, weights, 64*\k
        load_pair AMX_LDX, \k+4, second, 64*\k
        outer_products \k, \halves
        outer_products (\k+1), \halves
    .endr
        add     weights, weights, #256
        add     second, second, #256
        add     inputs, inputs, #512
        subs    left, left, #4
        b.ne    1b
.endm

.macro z_row
        ubfiz   x16, x15, #2, #4                // 4 * (row % 16)
        lsr     x17, x15, #4
        orr     x16, x16, x17, lsl #1           // + 2 * (row / 16)
.endm

function matmul_f32_amx, export=1
        find_block
        amx_set
L(tile):
        begin_tile
        ldr     panel_stride, [args, #Matmul_panel_stride]
        add     second, weights, panel_stride
        sub     x16, rows, band_row
        cmp     x16, #16
        b.ls    L(half_tile)
        over_depth 2
        b       L(store)
L(half_tile):
        over_depth 1
L(store):
        store_tile z_row

        add     band_row, band_row, #32
        cmp     band_row, rows
        b.lo    L(tile)
        mov     band_row, #0
        add     strip, strip, #1
        cmp     strip, last_strip
        b.lo    L(tile)
        amx_clr
        ret
endfunc
