// Rows in any layout and byte order, handed on in the one that the kernels take.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "kernel.h"

enum { PART_BYTES = 1 << 19, FEWEST_PART_ROWS = 1024, SQUARE = 16 };

// How a block differs from what `Block` describes.
typedef struct {
    Index column_stride;
    bool swapped;
} Layout;

// Work on some rows of a block, of which the first is row `first`. False means out of memory.
typedef bool (*Work)(const Block *part, Index first, const void *arguments);

// Small squares use all of each cache line, whichever way the rows and columns run.
INLINE void gather_items(Index size, const Block *block, Layout layout, char *restrict out) {
    const Index count = block->count, width = block->width, stride = block->stride;
    for (Index left = 0; left < width; left += SQUARE)
        for (Index top = 0; top < count; top += SQUARE)
            for (Index j = left; j < smaller(left + SQUARE, width); j++) {
                const char *column = block->rows + j * layout.column_stride;
                for (Index r = top; r < smaller(top + SQUARE, count); r++)
                    memcpy(out + (r * width + j) * size, column + r * stride, (size_t)size);
            }
    for (char *item = out; layout.swapped && item < out + count * width * size; item += size)
        for (Index i = 0; i < size / 2; i++) {
            const char byte = item[i];
            item[i] = item[size - 1 - i], item[size - 1 - i] = byte;
        }
}

static void gather(const Block *block, Layout layout, char *out) {
    switch (block->item_size) {
    case 1: gather_items(1, block, layout, out); break;
    case 2: gather_items(2, block, layout, out); break;
    case 4: gather_items(4, block, layout, out); break;
    default: gather_items(8, block, layout, out); break;
    }
}

// Do the work on the block as it is if it can be, or else on a copy of one part after another.
static bool in_parts(const Block *block, Layout layout, Work work, const void *arguments) {
    if (!block->count || !block->width) return true;
    if (!layout.swapped && (layout.column_stride == block->item_size || block->width == 1))
        return work(block, 0, arguments);

    const Index row_bytes = block->width * block->item_size;
    const Index step = smaller(larger(PART_BYTES / row_bytes, FEWEST_PART_ROWS), block->count);
    char *copy = malloc((size_t)(step * row_bytes));
    bool done = copy != NULL;
    for (Index first = 0; done && first < block->count; first += step) {
        Block part = *block;
        part.rows += first * block->stride;
        part.count = smaller(step, block->count - first);
        if (part.groups) part.groups += first;
        if (part.weights) part.weights += first;
        gather(&part, layout, copy);
        part.rows = copy, part.stride = row_bytes;
        done = work(&part, first, arguments);
    }
    free(copy);
    return done;
}
