// Sweeps that treat each column by itself: its statistics, and the steps that are learned from
// them. These are plain loops, which the compiler vectorises.
#pragma once

#include "centre.h"

// The rows that are added together before the totals are touched.
enum { ROWS_AT_ONCE = 4 };

INLINE void sum_some_rows(Type type, bool gaps, Index width, const char *const *rows,
                          const double *weights, const double *restrict shift,
                          double *restrict sums, double *restrict seconds) {
#pragma GCC ivdep
    for (Index j = 0; j < width; j++) {
        double sum = 0, second = 0;
#pragma GCC unroll 4
        for (int r = 0; r < ROWS_AT_ONCE; r++) {
            const double value = value_at(type, rows[r], j), centred = value - shift[j];
            const double weighted = weights[r] * centred;
            if (gaps) {
                sum += fabs(value) <= LARGEST_VALUE ? weighted : 0;
                second += value == value ? weights[r] : 0;
            } else {
                sum += weighted, second += weighted * centred;
            }
        }
        sums[j] += sum, seconds[j] += second;
    }
}

INLINE void sum_columns_of(Type type, const Block *block, bool gaps, double *seconds) {
    for (Index top = 0; top < block->count; top += ROWS_AT_ONCE) {
        const char *rows[ROWS_AT_ONCE];
        double weights[ROWS_AT_ONCE];
        // Past the end, the last row comes again with no weight.
        for (Index i = 0, r = top; i < ROWS_AT_ONCE; i++, r++) {
            rows[i] = row_of(block, smaller(r, block->count - 1));
            weights[i] = r >= block->count ? 0 : block->weights ? block->weights[r] : 1;
        }
        const double *shift = block->shifts;
        if (gaps)
            sum_some_rows(type, true, block->width, rows, weights, shift, block->sums, seconds);
        else
            sum_some_rows(type, false, block->width, rows, weights, shift, block->sums, seconds);
    }
}

static void sum_columns(const Block *block, bool gaps, double *seconds) {
#define SUM_COLUMNS(constant, name, size)                                                          \
    case constant: sum_columns_of(constant, block, gaps, seconds); break;
    switch (block->type) { FOR_EACH_TYPE(SUM_COLUMNS) }
#undef SUM_COLUMNS
}

INLINE bool prepare_rows(Type type, const Block *block, const Steps *steps, double *restrict out) {
    const double *restrict fill = steps->fill, *restrict shift = steps->shift;
    const double *restrict factors = steps->factors, *restrict weights = steps->weights;
    const double high = steps->clip, low = -high;
    const Index width = block->width;
    int64_t bad = 0;
    for (Index r = 0; r < block->count; r++, out += width) {
        const char *restrict row = row_of(block, r);
        for (Index j = 0; j < width; j++) {
            const double stored = value_at(type, row, j), filler = fill[j];
            const double value = stored == stored ? stored : filler;
            const double scaled = (value - shift[j]) * factors[j];
            const double capped = scaled > high ? high : scaled;
            bad |= !(fabs(value) <= LARGEST_VALUE);
            out[j] = (capped < low ? low : capped) * weights[j];
        }
    }
    return bad;
}

static bool prepare(const Block *block, const Steps *steps, double *out) {
#define PREPARE(constant, name, size)                                                              \
    case constant: return prepare_rows(constant, block, steps, out);
    switch (block->type) { FOR_EACH_TYPE(PREPARE) }
#undef PREPARE
    return false;
}
