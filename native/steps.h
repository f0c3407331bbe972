// The steps of each column. A sweep takes a few rows at a time through them, into a buffer that
// stays in cache, and reads that in place of the rows.
#pragma once

#include "centre.h"

INLINE void step_row(Type type, const Steps *steps, const char *restrict row, Index left,
                     Index right, double *restrict out) {
    const double *restrict fill = steps->fill, *restrict shift = steps->shift;
    const double *restrict factors = steps->factors, *restrict weights = steps->weights;
    const double high = steps->clip, low = -high, largest = steps->largest;
    for (Index j = left; j < right; j++) {
        const double stored = value_at(type, row, j), filler = fill[j];
        const double value = stored == stored ? stored : filler;
        const double scaled = (value - shift[j]) * factors[j];
        const double capped = scaled < high ? scaled : high;
        const double result = (capped > low ? capped : low) * weights[j];
        out[j - left] = fabs(value) <= largest ? result : NAN;
    }
}

// Write columns `left` up to `right` of one of the block's rows, after the block's steps.
static void take_steps(const Block *block, const char *row, Index left, Index right, double *out) {
#define STEP_ROW(constant, name, size)                                                             \
    case constant: step_row(constant, block->steps, row, left, right, out); break;
    switch (block->type) { FOR_EACH_TYPE(STEP_ROW) }
#undef STEP_ROW
}

// The type in which a sweep sees the values.
INLINE Type type_after_steps(const Block *block) { return block->steps ? FLOAT64 : block->type; }

static void prepare(const Block *block, double *out) {
    for (Index r = 0; r < block->count; r++)
        take_steps(block, row_of(block, r), 0, block->width, out + r * block->width);
}
