// The product of centred rows with a matrix, in one sweep that also checks them.
//
// Each result is summed over the columns in order, so it does not depend on the rows beside it.
#pragma once

#include "dense.h"

enum {
    // The columns taken at once. That much of TILE_VECTORS panels of the matrix stays in L1.
    SLICE = 160 * 32 / VECTOR_BYTES,
    // The rows centred at once, which pay for packing those panels.
    SLICE_ROWS = 96,
    // The columns between two prefetches: a cache line of float64.
    RUN = 8,
};

// Some columns of some rows, and the buffers of their product.
typedef struct {
    Index top, rows, left, columns;
    double *centred; // A row of SLICE values for each row, and zeros to fill the last tile.
    Doubles *panels; // Up to TILE_VECTORS for each column.
    Doubles *totals; // `pitch` vectors for each row.
    Index pitch;
    // The address of the next slice, which is fetched while this one is multiplied.
    uintptr_t next;
    Index stride, item_size;
} Slice;

// Return whether a float64 value is too large. Other faults show in the results.
INLINE bool centre_slice_of(Type type, const Block *block, const Affine *map, const Slice *slice) {
    const double *restrict origin = map->origin + slice->left;
    const double *restrict offset = map->offset + slice->left;
    const Index columns = slice->columns;
    double stepped[SLICE];
    int64_t huge = 0;
    for (Index r = 0; r < slice->rows; r++) {
        const char *row = row_of(block, slice->top + r);
        if (block->steps) take_steps(block, row, slice->left, slice->left + columns, stepped);
        row = block->steps ? (const char *)stepped : row + slice->left * block->item_size;
        double *restrict out = slice->centred + r * SLICE;
        for (Index j = 0; j < columns; j++) {
            const double value = value_at(type, row, j);
            if (type == FLOAT64) huge |= fabs(value) > LARGEST_VALUE;
            out[j] = value - origin[j] - offset[j];
        }
    }
    return huge;
}

static bool centre_slice(const Block *block, const Affine *map, const Slice *slice) {
    for (Index r = slice->rows; r % TILE_ROWS; r++)
        memset(slice->centred + r * SLICE, 0, (size_t)slice->columns * sizeof(double));
#define CENTRE_SLICE(constant, name, size)                                                         \
    case constant: return centre_slice_of(constant, block, map, slice);
    switch (type_after_steps(block)) { FOR_EACH_TYPE(CENTRE_SLICE) }
#undef CENTRE_SLICE
    return false;
}

// Pack the slice's part of the matrix, from panel `first` on, with zeros past its last column.
INLINE void pack_matrix(int vectors, const Affine *map, const Slice *slice, Index first) {
    const Index each = lanes(DOUBLES), width = map->width;
    const double *row = map->matrix + slice->left * width + first * each;
    const Index last = smaller(width - (first + vectors - 1) * each, each);
    Doubles *out = slice->panels;
    for (Index j = 0; j < slice->columns; j++, row += width, out += vectors) {
        for (int b = 0; b < vectors - 1; b++)
            out[b] = READ(Doubles, (const char *)row, b);
        if (last == each)
            out[vectors - 1] = READ(Doubles, (const char *)row, vectors - 1);
        else
            for (Index i = 0; i < each; i++)
                out[vectors - 1][i] = i < last ? row[(vectors - 1) * each + i] : 0;
    }
}

INLINE void project_panels(int vectors, const Affine *map, const Slice *slice, Index first) {
    const Index stride = slice->stride;
    const uintptr_t step = (uintptr_t)(RUN * slice->item_size);
    pack_matrix(vectors, map, slice, first);
    for (Index r = 0; r < slice->rows; r += TILE_ROWS) {
        const double *left = slice->centred + r * SLICE, *end = left + slice->columns;
        const Doubles *right = slice->panels;
        Doubles totals[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 8
        for (int a = 0; a < TILE_ROWS; a++)
            for (int b = 0; b < vectors; b++)
                totals[a][b] = (Doubles){0};
        uintptr_t ahead = slice->next + (uintptr_t)(r * stride);
        do {
            for (int a = 0; a < TILE_ROWS; a++)
                __builtin_prefetch((const char *)(ahead + (uintptr_t)(a * stride)));
            ahead += step;
            const double *stop = left + smaller(end - left, RUN);
            do {
#pragma GCC unroll 8
                for (int a = 0; a < TILE_ROWS; a++)
                    for (int b = 0; b < vectors; b++)
                        totals[a][b] += left[a * SLICE] * right[b];
                right += vectors;
            } while (++left < stop);
        } while (left < end);
        const Index pitch = slice->pitch;
        Doubles *out = slice->totals + r * pitch + first;
#pragma GCC unroll 8
        for (int a = 0; a < TILE_ROWS; a++)
            for (int b = 0; b < vectors; b++)
                out[a * pitch + b] += totals[a][b];
    }
}

#define PROJECT(vectors)                                                                           \
    static void project_##vectors(const Affine *map, const Slice *slice, Index first) {            \
        project_panels(vectors, map, slice, first);                                                \
    }
PROJECT(1)
PROJECT(2)
PROJECT(3)

static void (*const PROJECTIONS[TILE_VECTORS])(const Affine *, const Slice *,
                                               Index) = {project_1, project_2, project_3};

static void project_slice(const Affine *map, const Slice *slice) {
    for (Index first = 0, vectors; first < slice->pitch; first += vectors) {
        vectors = tile_vectors(slice->pitch - first);
        PROJECTIONS[vectors - 1](map, slice, first);
    }
}

// Add the slice's one row times the matrix, which is read in order and not packed. Each result
// takes the same steps as in a tile.
static void project_row(const Affine *map, const Slice *slice) {
    const Index width = map->width, columns = slice->columns;
    const double *restrict matrix = map->matrix + slice->left * width, *row = slice->centred;
    double *restrict totals = (double *)slice->totals, *restrict part =
                                                           totals + slice->pitch * lanes(DOUBLES);
    memset(part, 0, (size_t)width * sizeof(double));
    Index j = 0;
    for (; j + 4 <= columns; j += 4, matrix += 4 * width) {
        const double a = row[j], b = row[j + 1], c = row[j + 2], d = row[j + 3];
        for (Index i = 0; i < width; i++)
            part[i] = part[i] + a * matrix[i] + b * matrix[width + i] + c * matrix[2 * width + i] +
                      d * matrix[3 * width + i];
    }
    for (; j < columns; j++, matrix += width)
        for (Index i = 0; i < width; i++)
            part[i] += row[j] * matrix[i];
    for (Index i = 0; i < width; i++)
        totals[i] += part[i];
}

// Write the slice's rows of the result, and return whether any of it is not finite.
INLINE bool write_totals(bool single, const Slice *slice, Index width, char *out) {
    int64_t bad = 0;
    for (Index r = 0; r < slice->rows; r++) {
        const double *restrict totals = (const double *)(slice->totals + r * slice->pitch);
        char *restrict row = out + (slice->top + r) * width * (single ? 4 : 8);
        for (Index j = 0; j < width; j++) {
            bad |= !(fabs(totals[j]) < INFINITY);
            store_value(single, row, j, totals[j]);
        }
    }
    return bad;
}

static bool project(const Block *block, const Affine *map, void *out, bool single, bool *suspect) {
    const Index most = divide_up(smaller(block->count, SLICE_ROWS), TILE_ROWS) * TILE_ROWS;
    Arena arena = {0};
    Slice slice = {.pitch = divide_up(map->width, lanes(DOUBLES)),
                   .stride = block->stride,
                   .item_size = block->item_size};
    slice.centred = allocate(&arena, most * SLICE, sizeof(double));
    slice.panels = allocate(&arena, SLICE * TILE_VECTORS, sizeof(Doubles));
    slice.totals = allocate(&arena, most * slice.pitch, sizeof(Doubles));
    for (; !arena.failed && slice.top < block->count; slice.top += most) {
        slice.rows = smaller(most, block->count - slice.top);
        memset(slice.totals, 0, (size_t)(most * slice.pitch) * sizeof(Doubles));
        for (slice.left = 0; slice.left < block->width; slice.left += SLICE) {
            slice.columns = smaller(SLICE, block->width - slice.left);
            *suspect |= centre_slice(block, map, &slice);
            const Index right = slice.left + slice.columns;
            const Index next =
                right < block->width ? right * block->item_size : most * block->stride;
            slice.next = (uintptr_t)row_of(block, slice.top) + (uintptr_t)next;
            (slice.rows == 1 ? project_row : project_slice)(map, &slice);
        }
        *suspect |= single ? write_totals(true, &slice, map->width, out)
                           : write_totals(false, &slice, map->width, out);
    }
    return free_arena(&arena);
}
