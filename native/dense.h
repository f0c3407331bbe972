// The product of a dense block: sort it by group, cut it into strips, and multiply each in the
// narrowest arithmetic that is good enough for it.
#pragma once

#include <stdlib.h>

#include "pack.h"

enum {
    // The most vectors in a panel. A deeper strip adds to the matrix less often, but needs more
    // cache. Lanes of 32 bits get twice the depth in the same memory.
    DEPTH = 256,
    // With fewer rows than this to a strip, 16-bit products lose to float64.
    FEWEST_SHORT_ROWS = 48,
    // The first strip of a block is as long as is safe for most 12-bit data.
    FIRST_SHORT_ROWS = 512,
};

static Index most_rows(Product product) {
    return DEPTH * 8 / lane_bytes(product) * rows_in_lane(product);
}

static bool shift_is_everywhere(const Block *block, double value) {
    for (Index j = 0; j < block->width; j++)
        if (block->shifts[j] != value) return false;
    return block->shared_shift;
}

static Product fastest_product(const Block *block, Product floats) {
    const Type type = type_after_steps(block);
    const bool bytes = type == INT8 || type == UINT8;
    if (block->weights || !(bytes || type == INT16 || type == UINT16)) return floats;
    if (HAS_BYTE_PRODUCT && bytes && shift_is_everywhere(block, type == UINT8 ? 128 : 0))
        return BYTES;
    return SHORTS;
}

// Set `order` to the row numbers, sorted by group, and `ends` to where each group ends in it.
static void sort_by_group(const Block *block, Index *order, Index *ends) {
    if (!block->groups) {
        for (Index r = 0; r < block->count; r++)
            order[r] = r;
        ends[0] = block->count;
        return;
    }
    memset(ends, 0, (size_t)block->group_count * sizeof(Index));
    for (Index r = 0; r < block->count; r++)
        ends[block->groups[r]]++;
    for (Index group = 0, start = 0; group < block->group_count; group++) {
        const Index size = ends[group];
        ends[group] = start, start += size;
    }
    for (Index r = 0; r < block->count; r++)
        order[ends[block->groups[r]]++] = r;
}

// The arithmetic for the next strip, and its most rows. Both follow what earlier strips showed.
typedef struct {
    Product product, floats;
    Index rows;
} Choice;

static void choose(Choice *choice, Product product) {
    choice->product = product,
    choice->rows = product == SHORTS ? FIRST_SHORT_ROWS : most_rows(product);
}

// Pack the packer's rows and add them to the sums. Return false if they must be tried again.
static bool pack(Packer *packer, Choice *choice) {
    switch (choice->product) {
    case DOUBLES: pack_doubles(packer, false); return true;
    case SINGLES: return pack_singles(packer);
    case BYTES: pack_bytes(packer); break;
    case SHORTS: {
        const float squares = pack_shorts(packer);
        const float safe_rows = 0.8f * EXACT_SQUARES / (squares + 1) * (float)packer->count;
        choice->rows = (Index)fminf(safe_rows, (float)most_rows(SHORTS));
        if (squares >= EXACT_SQUARES) return false;
    }
    }
    sum_integers(packer);
    return true;
}

static void add_rows(Packer *packer, Choice *choice, const Index *rows, Index count, double *gram) {
    while (count > 0) {
        if (choice->rows < FEWEST_SHORT_ROWS) choose(choice, choice->floats);
        packer->rows = rows;
        packer->count = divide_up(count, divide_up(count, choice->rows));
        Product product = choice->product;
        if (!pack(packer, choice)) {
            if (product == SHORTS) continue;
            pack_doubles(packer, true);
            product = DOUBLES;
        }
        rows += packer->count, count -= packer->count;
        packer->strip.upcoming =
            (Upcoming){packer->block, rows, rows + smaller(count, packer->count)};
        add_strip(product, &packer->strip, gram);
    }
}

enum { ALLOCATIONS = 13 };

// Memory that is freed together.
typedef struct {
    void *pointers[ALLOCATIONS];
    int count;
    bool failed;
} Arena;

static void *allocate(Arena *arena, Index count, size_t size) {
    char *memory = arena->pointers[arena->count++] = malloc((size_t)count * size + CACHE_LINE);
    arena->failed |= !memory;
    return memory ? memory + (CACHE_LINE - (uintptr_t)memory % CACHE_LINE) : NULL;
}

// Free it all, and return whether all of it could be allocated.
static bool free_arena(Arena *arena) {
    while (arena->count)
        free(arena->pointers[--arena->count]);
    return !arena->failed;
}

static Packer new_packer(const Block *block, Product floats, Arena *arena) {
    const Index width = block->width, padding = CACHE_LINE / VECTOR_BYTES;
    const Index wide = divide_up(width, lanes(DOUBLES)), narrow = divide_up(width, lanes(SINGLES));
    const Index depth = smaller(block->count, most_rows(floats)) + padding;
    const Index narrow_depth = smaller(block->count, 2 * DEPTH) + padding;
    const Index vectors = larger(wide * depth, narrow * narrow_depth) + PREFETCH_DEPTH;
    Packer packer = {.block = block, .strip.width = width};
    packer.strip.panels = allocate(arena, vectors, sizeof(Vector));
    packer.strip.unsigned_panel = allocate(arena, narrow_depth + PREFETCH_DEPTH, sizeof(Vector));
    packer.strip.corrections = allocate(arena, narrow, sizeof(Vector));
    packer.lanes = allocate(arena, narrow, sizeof(Vector));
    packer.stepped = allocate(arena, block->steps ? BUNCH_ROWS * width : 0, sizeof(double));
    packer.squares = allocate(arena, 2 * narrow, sizeof(Doubles));
    packer.spare_sums = allocate(arena, width, sizeof(double));
    packer.short_squares = allocate(arena, width, sizeof(float));
    packer.integer_sums = allocate(arena, width, sizeof(int32_t));
    packer.integer_shifts[0] = allocate(arena, width, sizeof(int32_t));
    packer.integer_shifts[1] = allocate(arena, width, sizeof(int32_t));
    return packer;
}

static bool multiply(const Block *block, const Target *target) {
    Choice choice = {.floats = target->single ? SINGLES : DOUBLES};
    Arena arena = {0};
    Packer packer = new_packer(block, choice.floats, &arena);
    packer.strip.share = target->share, packer.strip.shares = target->shares;
    Index *order = allocate(&arena, block->count, sizeof(Index));
    Index *ends = allocate(&arena, block->group_count, sizeof(Index));
    if (!arena.failed) {
        memset(packer.spare_sums, 0, (size_t)block->width * sizeof(double));
        memset(packer.lanes, 0, (size_t)divide_up(block->width, lanes(SHORTS)) * sizeof(Vector));
        choose(&choice, fastest_product(block, choice.floats));
        sort_by_group(block, order, ends);
        for (Index group = 0, start = 0; start < block->count; group++) {
            const Index end = target->by_group ? ends[group] : block->count;
            add_rows(&packer, &choice, order + start, end - start, target->grams[group]);
            start = end;
        }
    }
    return free_arena(&arena);
}
