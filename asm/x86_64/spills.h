// A row of int8 input on AVX2, which `quantise` writes and the tiles read.
//
// vpmaddubsw multiplies unsigned bytes by signed ones, and adds each pair of products with saturation at 16
// bits. The unsigned bytes are the weights + 128, at most 255, so a pair of inputs is safe whenever
// |q0 + q1| <= 128. About one pair in fifty is not. Its second value is then *spilt*: the row holds a zero
// in its place, and the value goes on a list, whose products the tile adds afterwards. So the sums are exact
// for any input, and nearly all the work is done by the fastest instruction.
//
// The lists cost about 4% of the time. On Zen 3 that is less than any other way of being exact costs: moving
// the signs onto the weights, or multiplying in 16 bits, even with Winograd's identity to halve the products.
//
// A row is its values as signed bytes, a Trailer, and at most one Spill for every four values.
#pragma once

#include "structs.h"

struct Trailer
    float32 Trailer_scale
    field   Trailer_excess, opaque, 4   // int32: 128 times the sum of the values, which the weights' offset adds
    integer Trailer_spill_bytes
endstruct Trailer

struct Spill
    field   Spill_place, opaque, 4      // int32: bytes from a panel's scales back to the weights of these four k
    field   Spill_values, opaque, 4     // bytes, of which the first and the third are zero
endstruct Spill
