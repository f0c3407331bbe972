// The statistics of each column. These are plain loops, which the compiler vectorises.
#pragma once

#include "steps.h"

// The rows that are added together before the totals are touched, and the columns taken at once.
enum { ROWS_AT_ONCE = 4, COLUMNS_AT_ONCE = 512 };

// Some columns of a few rows of one group.
typedef struct {
    const char *rows[ROWS_AT_ONCE];
    double weights[ROWS_AT_ONCE];
    Index width;
} FewRows;

INLINE void sum_few_rows(Type type, bool gaps, FewRows few, const double *restrict shift,
                         double *restrict sums, double *restrict squares, double *restrict counts) {
#pragma GCC ivdep
    for (Index j = 0; j < few.width; j++) {
        double sum = 0, square = 0, count = 0;
#pragma GCC unroll 4
        for (int r = 0; r < ROWS_AT_ONCE; r++) {
            const double value = value_at(type, few.rows[r], j), difference = value - shift[j];
            const double centred = !gaps || fabs(value) <= LARGEST_VALUE ? difference : 0;
            const double weighted = few.weights[r] * centred;
            sum += weighted, square += weighted * centred;
            count += value == value ? few.weights[r] : 0;
        }
        sums[j] += sum, squares[j] += square;
        if (gaps) counts[j] += count;
    }
}

// Add the rows from `top` up to `bottom`, which are few and of one group.
INLINE void sum_rows(Type type, const Block *block, Index top, Index bottom, double *squares,
                     double *counts) {
    const Index group = group_of(block, top);
    double stepped[ROWS_AT_ONCE][COLUMNS_AT_ONCE];
    for (Index left = 0; left < block->width; left += COLUMNS_AT_ONCE) {
        FewRows few = {.width = smaller(COLUMNS_AT_ONCE, block->width - left)};
        // Past the bottom, the last row comes again with no weight.
        for (Index i = 0, r = top; i < ROWS_AT_ONCE; i++, r++) {
            const char *row = row_of(block, smaller(r, bottom - 1));
            if (block->steps) take_steps(block, row, left, left + few.width, stepped[i]);
            few.rows[i] = block->steps ? (const char *)stepped[i] : row + left * block->item_size;
            few.weights[i] = r >= bottom ? 0 : block->weights ? block->weights[r] : 1;
        }
        const double *shift = shift_of(block, group) + left;
        double *sums = sums_of(block, group) + left;
        if (counts)
            sum_few_rows(type, true, few, shift, sums, squares + left, counts + left);
        else
            sum_few_rows(type, false, few, shift, sums, squares + left, NULL);
    }
}

static void sum_columns(const Block *block, double *squares, double *counts) {
    for (Index top = 0, bottom = 0; top < block->count; top = bottom) {
        const Index most = smaller(top + ROWS_AT_ONCE, block->count);
        while (bottom < most && group_of(block, bottom) == group_of(block, top))
            bottom++;
#define SUM_ROWS(constant, name, size)                                                             \
    case constant: sum_rows(constant, block, top, bottom, squares, counts); break;
        switch (type_after_steps(block)) { FOR_EACH_TYPE(SUM_ROWS) }
#undef SUM_ROWS
    }
}
