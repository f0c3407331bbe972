// The scatter of sparse rows times a thin matrix. Each stored value touches one cache line of the
// matrix and one of the result, for each THIN of their columns.
#pragma once

#include <string.h>

#include "kernel.h"

#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#endif

// Part of a row of a thin matrix, which is aligned only as a double is.
typedef double Part __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(double))));

enum { PARTS = THIN * sizeof(double) / VECTOR_BYTES };

static void sparse_scatter_times(const Sparse *rows, const double *weights, const Thin *thin) {
    const Index pitch = thin->width, last = rows->width * pitch;
    const double *restrict values = rows->values;
    const int32_t *restrict columns = rows->columns;
    for (Index r = 0; r < rows->count; r++)
        for (Index first = 0; first < pitch; first += THIN) {
            const double *restrict matrix = thin->matrix + first;
            double *restrict out = thin->out + first;
            const int64_t start = rows->starts[r], end = rows->starts[r + 1];
            Part scores[PARTS];
            for (int i = 0; i < PARTS; i++)
                scores[i] = ((const Part *)(matrix + last))[i];
            for (int64_t at = start; at < end; at++) {
                __builtin_prefetch(out + columns[at] * pitch, 1);
                for (int i = 0; i < PARTS; i++)
                    scores[i] += values[at] * ((const Part *)(matrix + columns[at] * pitch))[i];
            }
            for (int i = 0; i < PARTS; i++) {
                scores[i] *= weights ? weights[r] : 1;
                ((Part *)(out + last))[i] += scores[i];
            }
            for (int64_t at = start; at < end; at++) {
                const double value = values[at];
                Part *line = (Part *)(out + columns[at] * pitch);
                for (int i = 0; i < PARTS; i++)
                    line[i] += value * scores[i];
            }
        }
}
