// The pass over a strip of rows, which centres them, sums them by group and packs them in panels.
#pragma once

#include "steps.h"
#include "tile.h"

// Below this mean square, float32 products start to lose digits to underflow.
static const double SMALLEST_SQUARE = 1e-28, LARGEST_SQUARES = 1e37;
// While no column's squares sum to more, each value fits 16 bits and each sum of products 32.
// The margin covers the rounding of that sum, which is taken in float32.
static const float EXACT_SQUARES = 0.999f * 0x1p30f;

enum { PREFETCH_BYTES = 2048, BUNCH_ROWS = 16 };

// A strip being packed. Each array but `rows` and `stepped` is one row long.
typedef struct {
    const Block *block;
    const Index *rows; // The numbers of the rows to pack, sorted by group.
    Index count;
    Strip strip;
    Vector *lanes;   // One row of integer lanes, on its way to the panels.
    double *stepped; // The rows of a bunch, after any steps.
    double *squares, *spare_sums;
    float *short_squares;
    int32_t *integer_sums, *integer_shifts[2];
} Packer;

INLINE void spread_lanes(Product product, Packer *packer, Index depth) {
    const Index count = divide_up(packer->block->width, lanes(product));
    const Index pitch = packer->strip.pitch;
    const Vector *restrict from = packer->lanes;
    Vector *restrict to = packer->strip.panels + depth;
    for (Index panel = 0; panel < count; panel++)
        to[panel * pitch] = from[panel];
}

INLINE void start_strip(Product product, Packer *packer) {
    packer->strip.depth = divide_up(packer->count, rows_in_lane(product));
    // One more cache line keeps the panels of a tile out of each other's cache sets.
    packer->strip.pitch = packer->strip.depth + CACHE_LINE / VECTOR_BYTES;
}

// The processor cannot foresee rows that are taken in the order of their groups.
INLINE void prefetch_row(const Packer *packer, Index r) {
    const Block *block = packer->block;
    const Index bytes = smaller(block->width * block->item_size, PREFETCH_BYTES);
    if (r >= packer->count) return;
    for (Index at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(row_of(block, packer->rows[r]) + at);
}

INLINE Index rows_ahead(const Block *block) {
    return 1 + PREFETCH_BYTES / (block->width * block->item_size);
}

// Return `count` values from column j on, and zeros after them.
INLINE Doubles load_doubles(Type type, const char *row, Index j, Index count) {
    Doubles values = {0};
    for (Index i = 0; i < count; i++)
        values[i] = value_at(type, row, j + i);
    return values;
}

// Rows of one group, few enough to stay in the L1 cache while their columns are taken in turn.
typedef struct {
    const char *rows[BUNCH_ROWS];
    double roots[BUNCH_ROWS];
    Index first, count; // Their place in the strip.
    const double *shift;
    double *sums;
} Bunch;

// Centre, weigh, sum and pack the `count` columns from column j on, which fill at most one
// `Doubles`. A whole one is read from place `at` of each of `values`.
INLINE void pack_columns(Product product, Type type, const Packer *packer, const Bunch *bunch,
                         const char *const *values, Index at, Index j, Index count) {
    const Doubles shift = load_doubles(FLOAT64, (const char *)bunch->shift, j, count);
    const Index panel = j / lanes(product), rows = bunch->count;
    char *out = (char *)(packer->strip.panels + panel * packer->strip.pitch + bunch->first);
    out += j % lanes(product) * lane_bytes(product);
    Doubles sums = {0}, squares = {0};
#pragma GCC unroll 2
    for (Index r = 0; r < rows; r++, out += VECTOR_BYTES) {
        const double root = bunch->roots[r];
        const Doubles centred = (load_doubles(type, values[r], at, lanes(DOUBLES)) - shift) * root;
        sums += centred * root;
        if (product == SINGLES) {
            squares += centred * centred;
            *(HalfSingles *)out = __builtin_convertvector(centred, HalfSingles);
        } else {
            *(Doubles *)out = centred;
        }
    }
    add_lanes(DOUBLES, (const char *)&sums, count, bunch->sums + j);
    if (product == SINGLES) *(Doubles *)(packer->squares + j) += squares;
}

// Copy what the rows have from column j on, which is less than one `Doubles`, and pad it with
// zeros.
static void copy_ends(const Block *block, const Bunch *bunch, Index j, Vector *copies,
                      const char **ends) {
    const Index size = block->steps ? (Index)sizeof(double) : block->item_size;
    const Index bytes = (block->width - j) * size;
    for (Index r = 0; r < bunch->count; r++) {
        copies[r] = (Vector){0}, ends[r] = (const char *)&copies[r];
        if (bytes > 0) memcpy(&copies[r], bunch->rows[r] + j * size, (size_t)bytes);
    }
}

INLINE void pack_bunch(Product product, Type type, const Packer *packer, const Bunch *bunch) {
    const Index width = packer->block->width;
    Index j = 0;
    for (; j + lanes(DOUBLES) <= width; j += lanes(DOUBLES))
        pack_columns(product, type, packer, bunch, bunch->rows, j, j, lanes(DOUBLES));
    // The lanes past the last column are multiplied too, and must not hold slow subnormals.
    for (; j % lanes(product) || j < width; j += lanes(DOUBLES)) {
        Vector copies[BUNCH_ROWS];
        const char *ends[BUNCH_ROWS];
        copy_ends(packer->block, bunch, j, copies, ends);
        pack_columns(product, type, packer, bunch, ends, 0, j, larger(width - j, 0));
    }
}

static void step_bunch(const Packer *packer, Bunch *bunch) {
    const Index width = packer->block->width;
    for (Index r = 0; r < bunch->count; r++) {
        double *row = packer->stepped + r * width;
        take_steps(packer->block, bunch->rows[r], 0, width, row);
        bunch->rows[r] = (const char *)row;
    }
}

INLINE void pack_floats(Product product, Packer *packer, bool summed) {
    const Block *block = packer->block;
    start_strip(product, packer);
    for (Index r = 0; r < packer->count;) {
        const Index group = group_of(block, packer->rows[r]);
        Bunch bunch;
        bunch.first = r, bunch.count = 0, bunch.shift = shift_of(block, group);
        bunch.sums = summed ? packer->spare_sums : sums_of(block, group);
        do {
            const Index row = packer->rows[r++];
            bunch.roots[bunch.count] = root_of(block, row);
            bunch.rows[bunch.count++] = row_of(block, row);
            prefetch_row(packer, r + BUNCH_ROWS - 1);
        } while (bunch.count < BUNCH_ROWS && r < packer->count &&
                 group_of(block, packer->rows[r]) == group);
        if (block->steps) step_bunch(packer, &bunch);
#define PACK(constant, name, size)                                                                 \
    case constant: pack_bunch(product, constant, packer, &bunch); break;
        switch (type_after_steps(block)) { FOR_EACH_TYPE(PACK) }
#undef PACK
    }
}

// Pack as float64, and add to the sums unless the rows are `summed` already.
static void pack_doubles(Packer *packer, bool summed) { pack_floats(DOUBLES, packer, summed); }

// Pack as float32 and add to the sums. Return whether the products are in float32's range.
static bool pack_singles(Packer *packer) {
    const Index width = packer->block->width;
    const double least = SMALLEST_SQUARE * (double)packer->count;
    memset(packer->squares, 0, (size_t)width * sizeof(double));
    pack_floats(SINGLES, packer, false);
    int out_of_range = 0;
    for (Index j = 0; j < width; j++) {
        double squares = packer->squares[j];
        out_of_range |= (squares > LARGEST_SQUARES) | ((squares > 0) & (squares < least));
    }
    return !out_of_range;
}

// Convert a shift to integers, and return whether that is exact.
static bool convert_shift(const double *restrict shift, Index width, int32_t *restrict out) {
    int inexact = 0;
    for (Index j = 0; j < width; j++)
        inexact |= !(fabs(shift[j]) <= 0x1p16) | (shift[j] != rint(shift[j]));
    for (Index j = 0; !inexact && j < width; j++)
        out[j] = (int32_t)shift[j];
    return !inexact;
}

// Put two centred rows in each lane. Without a second row, `present` is 0.
INLINE void pair_rows(Type type, Index width, const char *restrict first,
                      const int32_t *restrict first_shift, const char *restrict second,
                      const int32_t *restrict second_shift, int32_t present, uint32_t *restrict out,
                      float *restrict squares) {
    for (Index j = 0; j < width; j++) {
        int32_t low = integer_at(type, first, j) - first_shift[j];
        int32_t high = (integer_at(type, second, j) - second_shift[j]) & present;
        out[j] = ((uint32_t)low & 0xffff) | (uint32_t)high << 16;
        squares[j] += (float)low * (float)low + (float)high * (float)high;
    }
}

INLINE float pack_shorts_of(Type type, Packer *packer) {
    const Block block = *packer->block;
    const Index ahead = rows_ahead(&block);
    const double *converted = NULL;
    int slot = 0;
    memset(packer->short_squares, 0, (size_t)block.width * sizeof(float));
    start_strip(SHORTS, packer);
    for (Index r = 0; r < packer->count; r += 2) {
        const char *rows[2];
        const int32_t *shifts[2];
        for (int i = 0; i < 2; i++) {
            const Index row = packer->rows[smaller(r + i, packer->count - 1)];
            const double *shift = shift_of(&block, group_of(&block, row));
            if (shift != converted) {
                slot = !slot, converted = shift;
                if (!convert_shift(shift, block.width, packer->integer_shifts[slot]))
                    return INFINITY;
            }
            rows[i] = row_of(&block, row), shifts[i] = packer->integer_shifts[slot];
            prefetch_row(packer, r + i + ahead);
        }
        pair_rows(type, block.width, rows[0], shifts[0], rows[1], shifts[1],
                  -(r + 1 < packer->count), (uint32_t *)packer->lanes, packer->short_squares);
        spread_lanes(SHORTS, packer, r / 2);
    }
    float most = 0;
    for (Index j = 0; j < block.width; j++)
        most = packer->short_squares[j] > most ? packer->short_squares[j] : most;
    return most;
}

// Pack as 16-bit integers. Return the largest sum of a column's squares, which is infinite if a
// shift is not whole. The strip is sound only if that is below EXACT_SQUARES.
static float pack_shorts(Packer *packer) {
    switch (packer->block->type) {
    case INT8: return pack_shorts_of(INT8, packer);
    case UINT8: return pack_shorts_of(UINT8, packer);
    case INT16: return pack_shorts_of(INT16, packer);
    default: return pack_shorts_of(UINT16, packer);
    }
}

INLINE void interleave_bytes(Index width, const char *restrict a, const char *restrict b,
                             const char *restrict c, const char *restrict d, uint32_t flip,
                             uint32_t present, uint32_t *restrict out) {
    for (Index j = 0; j < width; j++) {
        uint32_t low = (uint32_t)(uint8_t)a[j] | (uint32_t)(uint8_t)b[j] << 8;
        uint32_t high = (uint32_t)(uint8_t)c[j] | (uint32_t)(uint8_t)d[j] << 8;
        out[j] = ((low | high << 16) ^ flip) & present;
    }
}

// Pack bytes less the middle of their range, four rows to a lane.
static void pack_bytes(Packer *packer) {
    const Block block = *packer->block;
    const Index ahead = rows_ahead(&block) + 3;
    const uint32_t flip = block.type == UINT8 ? 0x80808080 : 0;
    start_strip(BYTES, packer);
    for (Index r = 0; r < packer->count; r += 4) {
        const char *rows[4];
        for (int i = 0; i < 4; i++) {
            rows[i] = row_of(&block, packer->rows[smaller(r + i, packer->count - 1)]);
            prefetch_row(packer, r + i + ahead);
        }
        const uint32_t present = UINT32_MAX >> 8 * larger(r + 4 - packer->count, 0);
        interleave_bytes(block.width, rows[0], rows[1], rows[2], rows[3], flip, present,
                         (uint32_t *)packer->lanes);
        spread_lanes(BYTES, packer, r / 4);
    }
}

INLINE void sum_integers_of(Type type, const Packer *packer) {
    const Block block = *packer->block;
    int32_t *restrict totals = packer->integer_sums;
    for (Index r = 0; r < packer->count;) {
        const Index first = r, group = group_of(&block, packer->rows[r]);
        memset(totals, 0, (size_t)block.width * sizeof(int32_t));
        for (; r < packer->count && group_of(&block, packer->rows[r]) == group; r++) {
            const char *restrict row = row_of(&block, packer->rows[r]);
            for (Index j = 0; j < block.width; j++)
                totals[j] += integer_at(type, row, j);
        }
        double *restrict sums = sums_of(&block, group);
        const double *restrict shift = shift_of(&block, group);
        for (Index j = 0; j < block.width; j++)
            sums[j] += totals[j] - (double)(r - first) * shift[j];
    }
}

// Add a strip of integers to the sums, once its packing is known to be sound.
static void sum_integers(const Packer *packer) {
    switch (packer->block->type) {
    case INT8: sum_integers_of(INT8, packer); break;
    case UINT8: sum_integers_of(UINT8, packer); break;
    case INT16: sum_integers_of(INT16, packer); break;
    default: sum_integers_of(UINT16, packer); break;
    }
}
