// The scatter of some rows times a thin matrix, ZᵀZV, in one sweep of the rows.
//
// A few rows are multiplied by V, and by the result while they are still in cache. Each row of V
// is taken a cache line at a time.
#pragma once

#include "dense.h"

enum {
    THIN_VECTORS = THIN / (VECTOR_BYTES / sizeof(double)),
    THIN_ROWS = 12 / THIN_VECTORS,
    // A patch is small, so that the processor can read the next while it multiplies this one.
    // Its sides are whole numbers of tiles.
    PATCH_ROWS = 12,
    PATCH_COLUMNS = 48,
};

// Some columns of some rows, and their values less the origin.
typedef struct {
    Index top, rows, left, columns;
    const double *values;
    Index pitch; // The values from one row to the next.
    double *buffer;
    bool plain; // Whether the rows are aligned float64, and have no origin.
} Patch;

INLINE void centre_patch_of(Type type, const Block *block, const Patch *patch) {
    const double *restrict origin = block->shifts + patch->left;
    const Index columns = patch->columns;
    for (Index r = 0; r < patch->rows; r++) {
        const char *restrict row = row_of(block, patch->top + r) + patch->left * block->item_size;
        double *restrict out = patch->buffer + r * PATCH_COLUMNS;
        if (columns == PATCH_COLUMNS)
            for (Index j = 0; j < PATCH_COLUMNS; j++)
                out[j] = value_at(type, row, j) - origin[j];
        else
            for (Index j = 0; j < columns; j++)
                out[j] = value_at(type, row, j) - origin[j];
    }
}

static void read_patch(const Block *block, Patch *patch) {
    const char *corner = row_of(block, patch->top) + patch->left * block->item_size;
    const Index bytes = PATCH_COLUMNS * block->item_size;
    for (Index at = bytes; at < 2 * bytes; at += CACHE_LINE)
        for (Index r = 0; r < patch->rows; r++)
            __builtin_prefetch(corner + r * block->stride + at);
    patch->columns = smaller(PATCH_COLUMNS, block->width - patch->left);
    // Tiles read a whole patch, so one at an edge goes through the buffer.
    if (patch->plain && patch->rows == PATCH_ROWS && patch->columns == PATCH_COLUMNS) {
        patch->values = (const double *)corner, patch->pitch = block->stride / 8;
        return;
    }
    patch->values = patch->buffer, patch->pitch = PATCH_COLUMNS;
#define CENTRE_PATCH(constant, name, size)                                                         \
    case constant: centre_patch_of(constant, block, patch); break;
    switch (block->type) { FOR_EACH_TYPE(CENTRE_PATCH) }
#undef CENTRE_PATCH
}

static bool is_plain(const Block *block) {
    bool plain =
        block->type == FLOAT64 && ((uintptr_t)block->rows | (uintptr_t)block->stride) % 8 == 0;
    for (Index j = 0; plain && j < block->width; j++)
        plain = block->shifts[j] == 0;
    return plain;
}

// Add left[a·down + t·across] · right[t] to out[a], for a below `rows` and t below `depth`.
// The rows of `right` and `out` are `pitch` values apart, and THIN values of each are used.
INLINE void thin_tile(Index down, Index across, const double *left, const double *right,
                      Index depth, Index pitch, Index rows, double *out) {
    Doubles totals[THIN_ROWS][THIN_VECTORS];
#pragma GCC unroll 12
    for (int a = 0; a < THIN_ROWS; a++)
        for (int b = 0; b < THIN_VECTORS; b++)
            totals[a][b] = (Doubles){0};
    do {
#pragma GCC unroll 12
        for (int a = 0; a < THIN_ROWS; a++)
            for (int b = 0; b < THIN_VECTORS; b++)
                totals[a][b] += left[a * down] * READ(Doubles, (const char *)right, b);
        left += across, right += pitch;
    } while (--depth);
#pragma GCC unroll 12
    for (int a = 0; a < THIN_ROWS; a++)
        for (int b = 0; b < THIN_VECTORS && a < rows; b++) {
            const Doubles sum = READ(Doubles, (const char *)(out + a * pitch), b) + totals[a][b];
            memcpy(out + a * pitch + b * lanes(DOUBLES), &sum, sizeof sum);
        }
}

// Add the patch times its rows of V to `scores`.
static void patch_times(const Patch *patch, const Thin *thin, double *scores) {
    const Index pitch = thin->width;
    const double *matrix = thin->matrix + patch->left * pitch;
    for (Index at = 0; at < pitch; at += THIN)
        for (Index r = 0; r < patch->rows; r += THIN_ROWS)
            thin_tile(patch->pitch, 1, patch->values + r * patch->pitch, matrix + at,
                      patch->columns, pitch, patch->rows - r, scores + r * pitch + at);
}

// Add the patch's transpose times `scores` to its rows of the result.
static void transposed_patch_times(const Patch *patch, const Thin *thin, const double *scores) {
    const Index pitch = thin->width;
    double *out = thin->out + patch->left * pitch;
    for (Index j = 0; j < patch->columns; j += THIN_ROWS)
        for (Index at = 0; at < pitch; at += THIN)
            thin_tile(1, patch->pitch, patch->values + j, scores + at, patch->rows, pitch,
                      patch->columns - j, out + j * pitch + at);
}

static bool scatter_times(const Block *block, const Thin *thin) {
    const Index pitch = thin->width, last = block->width * pitch;
    Arena arena = {0};
    Patch patch = {.plain = is_plain(block)};
    patch.buffer = allocate(&arena, PATCH_ROWS * PATCH_COLUMNS, sizeof(double));
    double *scores = allocate(&arena, PATCH_ROWS * pitch, sizeof(double));
    // A tile multiplies values past the edge too, and they must not be slow subnormals.
    if (!arena.failed) memset(patch.buffer, 0, PATCH_ROWS * PATCH_COLUMNS * sizeof(double));
    for (; !arena.failed && patch.top < block->count; patch.top += PATCH_ROWS) {
        patch.rows = smaller(PATCH_ROWS, block->count - patch.top);
        for (Index r = 0; r < patch.rows; r++)
            memcpy(scores + r * pitch, thin->matrix + last, (size_t)pitch * sizeof(double));
        for (patch.left = 0; patch.left < block->width; patch.left += PATCH_COLUMNS)
            read_patch(block, &patch), patch_times(&patch, thin, scores);
        for (Index r = 0; r < patch.rows; r++)
            for (Index i = 0; i < pitch; i++) {
                if (block->weights) scores[r * pitch + i] *= block->weights[patch.top + r];
                thin->out[last + i] += scores[r * pitch + i];
            }
        for (patch.left = 0; patch.left < block->width; patch.left += PATCH_COLUMNS)
            read_patch(block, &patch), transposed_patch_times(&patch, thin, scores);
    }
    return free_arena(&arena);
}
