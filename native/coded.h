// The product of rows that hold at most four values each, such as the calls of a variant.
//
// Three such rows have 64 combinations of codes. What each combination adds to a panel of the
// matrix is worked out once, so that one load and one addition do the work of three products.
#pragma once

#include "dense.h"

enum {
    // The entries from one table to the next. The gap spreads the common ones over the cache sets.
    TABLE_PITCH = LEVELS * LEVELS * LEVELS + 11,
    // The tables that are in use at once. Their common entries must stay in L1.
    TABLES = 8,
    RUN_ROWS = 3 * TABLES,
    ENTRY_VECTORS = 2,
    ENTRY_VALUES = ENTRY_VECTORS * VECTOR_BYTES / sizeof(double),
};

// A row of a panel.
typedef struct {
    double __attribute__((vector_size(VECTOR_BYTES))) vectors[ENTRY_VECTORS];
} Entry;

// Rows past the last have code 0 and no value.
INLINE int code_at(const Coded *rows, Index r, Index j) {
    return r < rows->count ? rows->codes[r * rows->width + j] % LEVELS : 0;
}

INLINE double level_at(const Coded *rows, Index r, int code) {
    return r < rows->count ? rows->levels[r * LEVELS + code] : 0;
}

// For each column, find where in each table the entry of its codes starts, in bytes.
static void find_entries(const Coded *rows, Index top, uint16_t *starts) {
    for (Index j = 0; j < rows->width; j++)
        for (Index t = 0, r = top; t < TABLES; t++, r += 3) {
            const int high = code_at(rows, r, j) * LEVELS + code_at(rows, r + 1, j);
            *starts++ = (uint16_t)((high * LEVELS + code_at(rows, r + 2, j)) * (int)sizeof(Entry));
        }
}

// Fill the table of the three rows from `top` on, for the panel that starts at column `left`.
static void fill_table(const Coded *rows, Index top, Index left, Entry *table) {
    Entry terms[3][LEVELS];
    for (Index r = 0; r < 3; r++) {
        Entry row = {0};
        for (Index j = 0; j < smaller(ENTRY_VALUES, rows->width - left); j++)
            ((double *)&row)[j] = level_at(rows, top + r, code_at(rows, top + r, left + j));
        for (int code = 0; code < LEVELS; code++)
            for (int v = 0; v < ENTRY_VECTORS; v++)
                terms[r][code].vectors[v] = level_at(rows, top + r, code) * row.vectors[v];
    }
    for (int a = 0; a < LEVELS; a++)
        for (int b = 0; b < LEVELS; b++)
            for (int c = 0; c < LEVELS; c++, table++)
                for (int v = 0; v < ENTRY_VECTORS; v++)
                    table->vectors[v] =
                        terms[0][a].vectors[v] + terms[1][b].vectors[v] + terms[2][c].vectors[v];
}

static void add_entries(const Entry *restrict tables, const uint16_t *restrict starts, Index count,
                        Entry *restrict panel) {
    for (Index i = 0; i < count; i++, starts += TABLES) {
        Entry total;
        for (int v = 0; v < ENTRY_VECTORS; v++)
            total.vectors[v] = panel[i].vectors[v];
#pragma GCC unroll 16
        for (int t = 0; t < TABLES; t++) {
            const Entry *entry =
                (const Entry *)((const char *)(tables + t * TABLE_PITCH) + starts[t]);
            for (int v = 0; v < ENTRY_VECTORS; v++)
                total.vectors[v] += entry->vectors[v];
        }
        for (int v = 0; v < ENTRY_VECTORS; v++)
            panel[i].vectors[v] = total.vectors[v];
    }
}

static bool multiply_coded(const Coded *rows, double *gram) {
    const Index width = rows->width, runs = divide_up(rows->count, RUN_ROWS);
    Arena arena = {0};
    uint16_t *starts = allocate(&arena, runs * width * TABLES, sizeof(uint16_t));
    Entry *tables = allocate(&arena, TABLES * TABLE_PITCH, sizeof(Entry));
    Entry *panel = allocate(&arena, width, sizeof(Entry));
    for (Index run = 0; !arena.failed && run < runs; run++)
        find_entries(rows, run * RUN_ROWS, starts + run * width * TABLES);
    for (Index left = 0; !arena.failed && left < width; left += ENTRY_VALUES) {
        const Index end = smaller(left + ENTRY_VALUES, width);
        memset(panel, 0, (size_t)end * sizeof(Entry));
        for (Index run = 0; run < runs; run++) {
            for (Index t = 0; t < TABLES; t++)
                fill_table(rows, run * RUN_ROWS + 3 * t, left, tables + t * TABLE_PITCH);
            add_entries(tables, starts + run * width * TABLES, end, panel);
        }
        for (Index i = 0; i < end; i++)
            add_lanes(DOUBLES, (const char *)&panel[i], end - left, gram + i * width + left);
    }
    return free_arena(&arena);
}
