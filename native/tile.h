// The product of a packed strip: a tile of registers, swept over the upper triangle.
//
// The file that includes this one defines VECTOR_BYTES, TILE_ROWS, HAS_BYTE_PRODUCT, the type
// Vector, and add_short_products, with add_byte_products if it has them.
#pragma once

#include "centre.h"

enum {
    TILE_VECTORS = 3,
    // The panels that one sweep reads again and again, which must stay in the L2 cache.
    SWEEP_PANELS = 24,
    // How much of the next strip is fetched for each tile. Longer rows are not worth fetching.
    TILE_PREFETCH_BYTES = 1280,
    // How many rows ahead a tile prefetches. Panels of narrower vectors stay in L1 without that.
    PREFETCH_DEPTH = VECTOR_BYTES == CACHE_LINE ? 8 : 0,
};

// What a lane of a vector holds: one float64, one float32, or two or four rows of integers.
typedef enum { DOUBLES, SINGLES, SHORTS, BYTES } Product;

typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef float Singles __attribute__((vector_size(VECTOR_BYTES)));
typedef float HalfSingles __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int32_t Integers __attribute__((vector_size(VECTOR_BYTES)));

// The rows of the next strip, which are fetched while this one is multiplied.
typedef struct {
    const Block *block;
    const Index *rows, *end;
} Upcoming;

// Rows packed in panels, each one vector wide and `depth` vectors long.
typedef struct {
    Vector *panels;
    Index pitch; // The vectors from one panel to the next.
    Index depth, width;
    Index share, shares; // As in Target.
    Upcoming upcoming;
    // For bytes, whose instruction takes one operand unsigned: a panel plus 128, and for each panel
    // what takes that 128 out of the products again.
    Vector *unsigned_panel, *corrections;
} Strip;

INLINE Index lane_bytes(Product product) { return product == DOUBLES ? 8 : 4; }

INLINE Index lanes(Product product) { return VECTOR_BYTES / lane_bytes(product); }

INLINE Index rows_in_lane(Product product) {
    return product == BYTES ? 4 : product == SHORTS ? 2 : 1;
}

INLINE Vector repeated(int32_t lane) { return (Vector)((Integers){0} + lane); }

// One register of a tile. A product uses one member: casts would cost GCC a copy at each step.
typedef struct {
    Doubles doubles;
    Singles singles;
    Vector integers;
} Total;

// Add the products of lane i of `left` with each lane of `right`.
INLINE void add_products(Product product, Total *total, const char *left, Index i, Vector right) {
    if (product == DOUBLES) total->doubles += READ(double, left, i) * (Doubles)right;
    if (product == SINGLES) total->singles += READ(float, left, i) * (Singles)right;
    const Vector integers = repeated(READ(int32_t, left, i));
    if (product == SHORTS) total->integers = add_short_products(total->integers, integers, right);
#if HAS_BYTE_PRODUCT
    if (product == BYTES) total->integers = add_byte_products(total->integers, integers, right);
#endif
}

INLINE void store(Product product, const Total *total, Vector *out) {
    if (product == DOUBLES)
        *(Doubles *)out = total->doubles;
    else if (product == SINGLES)
        *(Singles *)out = total->singles;
    else
        *out = total->integers;
}

INLINE void add_lanes(Product product, const char *restrict totals, Index count,
                      double *restrict out) {
    Type type = product == DOUBLES ? FLOAT64 : product == SINGLES ? FLOAT32 : INT32;
    for (Index j = 0; j < count; j++)
        out[j] += value_at(type, totals, j);
}

// Add the products of TILE_ROWS columns from column i, which `left` points at, with some panels.
INLINE void tile(Product product, int vectors, const Strip *strip, const char *left, Index i,
                 Index panel, double *gram) {
    const Index width = strip->width, pitch = strip->pitch, j = panel * lanes(product);
    const Index rows = smaller(TILE_ROWS, width - i), whole = vectors * lanes(product);
    const Index columns = smaller(whole, width - j);
    const Vector *right = strip->panels + panel * pitch, *end = right + strip->depth;
    double *out = gram + i * width + j;

    for (Index a = 0; a < rows; a++)
        for (Index b = 0; b < columns; b += CACHE_LINE / sizeof(double))
            __builtin_prefetch(out + a * width + b, 1, 2);

    Total totals[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 8
    for (int a = 0; a < TILE_ROWS; a++)
        for (int b = 0; b < vectors; b++) {
            totals[a][b].doubles = (Doubles){0}, totals[a][b].singles = (Singles){0};
            totals[a][b].integers = product == BYTES ? strip->corrections[panel + b] : (Vector){0};
        }
    do {
        if (PREFETCH_DEPTH > 0) {
            __builtin_prefetch(left + PREFETCH_DEPTH * VECTOR_BYTES);
            for (int b = 0; b < vectors; b++)
                __builtin_prefetch(right + b * pitch + PREFETCH_DEPTH);
        }
#pragma GCC unroll 8
        for (int a = 0; a < TILE_ROWS; a++)
            for (int b = 0; b < vectors; b++)
                add_products(product, &totals[a][b], left, a, right[b * pitch]);
        left += VECTOR_BYTES;
    } while (++right < end);

    // The loop over the rows that exist reads a copy, so that `totals` can live in registers.
    Vector results[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 8
    for (int a = 0; a < TILE_ROWS; a++)
        for (int b = 0; b < vectors; b++)
            store(product, &totals[a][b], &results[a][b]);
    for (Index a = 0; a < rows; a++)
        if (columns == whole)
            add_lanes(product, (const char *)results[a], whole, out + a * width);
        else
            add_lanes(product, (const char *)results[a], columns, out + a * width);
}

// Each tile is a function of its own, so that no loop around it competes for its registers.
#define TILE(product, vectors)                                                                     \
    static void product##_##vectors(const Strip *strip, const char *left, Index i, Index panel,    \
                                    double *gram) {                                                \
        tile(product, vectors, strip, left, i, panel, gram);                                       \
    }
#define TILES_OF(product) TILE(product, 1) TILE(product, 2) TILE(product, 3)
TILES_OF(DOUBLES)
TILES_OF(SINGLES)
TILES_OF(SHORTS)
TILES_OF(BYTES)

static void (*const TILES[][TILE_VECTORS])(const Strip *, const char *, Index, Index, double *) = {
    [DOUBLES] = {DOUBLES_1, DOUBLES_2, DOUBLES_3},
    [SINGLES] = {SINGLES_1, SINGLES_2, SINGLES_3},
    [SHORTS] = {SHORTS_1, SHORTS_2, SHORTS_3},
    [BYTES] = {BYTES_1, BYTES_2, BYTES_3},
};

// Two tiles of two vectors are faster than one of three and one of one.
INLINE Index tile_vectors(Index panels_left) {
    return panels_left == 4 ? 2 : smaller(panels_left, TILE_VECTORS);
}

// Fetch a few more of the upcoming rows: more at once would stall the processor.
INLINE void prefetch_some(Upcoming *next) {
    const Index bytes = next->block->width * next->block->item_size;
    for (Index left = TILE_PREFETCH_BYTES; left >= bytes && next->rows < next->end; left -= bytes) {
        const char *row = row_of(next->block, *next->rows++);
        for (Index at = 0; at < bytes; at += CACHE_LINE)
            __builtin_prefetch(row + at, 0, 2);
    }
}

static void sweep(Product product, const Strip *strip, double *gram) {
    Upcoming upcoming = strip->upcoming;
    const Index each = lanes(product), count = divide_up(strip->width, each);
    for (Index first = 0; first < count; first += SWEEP_PANELS) {
        const Index last = smaller(first + SWEEP_PANELS, count);
        for (Index own = strip->share; own < last; own += strip->shares) {
            const Vector *source = strip->panels + own * strip->pitch;
            if (product == BYTES) {
                Vector *restrict flipped = strip->unsigned_panel;
                for (Index r = 0, depth = strip->depth; r < depth; r++)
                    flipped[r] = source[r] ^ repeated((int32_t)0x80808080);
                source = flipped;
            }
            for (Index i = own * each; i < smaller((own + 1) * each, strip->width);
                 i += TILE_ROWS) {
                const char *left = (const char *)source + (i - own * each) * lane_bytes(product);
                for (Index panel = larger(first, own); panel < last;) {
                    const Index vectors = tile_vectors(last - panel);
                    prefetch_some(&upcoming);
                    TILES[product][vectors - 1](strip, left, i, panel, gram);
                    panel += vectors;
                }
            }
        }
    }
}

#if HAS_BYTE_PRODUCT
static void find_corrections(const Strip *strip) {
    for (Index panel = 0; panel < divide_up(strip->width, lanes(BYTES)); panel++) {
        const Vector *rows = strip->panels + panel * strip->pitch;
        Vector total = {0};
        for (Index r = 0; r < strip->depth; r++)
            total = add_byte_products(total, repeated((int32_t)0x80808080), rows[r]);
        strip->corrections[panel] = (Vector)(-(Integers)total);
    }
}
#endif

// Add the product of a strip of at least one row with itself to the upper triangle of `gram`.
static void add_strip(Product product, const Strip *strip, double *gram) {
#if HAS_BYTE_PRODUCT
    if (product == BYTES) find_corrections(strip);
#endif
    sweep(product, strip, gram);
}
