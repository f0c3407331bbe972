// Converting, centring and summing rows. These are plain loops, which the compiler vectorises.
#pragma once

#include <math.h>
#include <string.h>

#include "kernel.h"

// memcpy is how C reads a value at any alignment.
#define READ(T, row, j) (*(T *)memcpy(&(T){0}, (row) + (j) * (Index)sizeof(T), sizeof(T)))

INLINE float float_of_bits(uint32_t bits) { return READ(float, (const char *)&bits, 0); }

INLINE uint32_t bits_of_float(float value) { return READ(uint32_t, (const char *)&value, 0); }

// Masks stand in for branches, which would keep the loop from being vectorised.
INLINE float float_of_half(uint32_t half) {
    const uint32_t rebias = (127 - 15) << 23;
    int32_t size = (int32_t)(half & 0x7fff);
    uint32_t is_special = -(uint32_t)(size >= 0x7c00), is_subnormal = -(uint32_t)(size < 0x400);
    uint32_t normal = ((uint32_t)size << 13) + rebias + (is_special & rebias);
    uint32_t subnormal = bits_of_float((float)size * 0x1p-24f);
    uint32_t sign = (half & 0x8000) << 16;
    return float_of_bits(sign | (is_subnormal & subnormal) | (~is_subnormal & normal));
}

// Return a value of an 8-bit or 16-bit integer type.
INLINE int32_t integer_at(Type type, const char *row, Index j) {
    switch (type) {
    case INT8: return READ(int8_t, row, j);
    case UINT8: return READ(uint8_t, row, j);
    case INT16: return READ(int16_t, row, j);
    default: return READ(uint16_t, row, j);
    }
}

INLINE double value_at(Type type, const char *row, Index j) {
    switch (type) {
    case FLOAT64: return READ(double, row, j);
    case FLOAT32: return READ(float, row, j);
    case FLOAT16: return float_of_half(READ(uint16_t, row, j));
    case BFLOAT16: return float_of_bits((uint32_t)READ(uint16_t, row, j) << 16);
    case INT32: return READ(int32_t, row, j);
    case UINT32: return READ(uint32_t, row, j);
    case INT64: return (double)READ(int64_t, row, j);
    case UINT64: return (double)READ(uint64_t, row, j);
    default: return integer_at(type, row, j);
    }
}

INLINE void store_value(bool single, char *row, Index j, double value) {
    if (single)
        ((float *)row)[j] = (float)value;
    else
        ((double *)row)[j] = value;
}

INLINE const char *row_of(const Block *block, Index r) { return block->rows + r * block->stride; }

INLINE Index group_of(const Block *block, Index r) { return block->groups ? block->groups[r] : 0; }

INLINE double root_of(const Block *block, Index r) {
    return block->weights ? sqrt(block->weights[r]) : 1;
}

INLINE const double *shift_of(const Block *block, Index group) {
    return block->shifts + (block->shared_shift ? 0 : group * block->width);
}

INLINE double *sums_of(const Block *block, Index group) {
    return block->sums + group * block->width;
}

INLINE void centre_row(Type type, bool single, Index width, const char *restrict row,
                       const double *restrict shift, double root, double *restrict sums,
                       char *restrict out) {
    for (Index j = 0; j < width; j++) {
        const double centred = (value_at(type, row, j) - shift[j]) * root;
        sums[j] += centred * root;
        store_value(single, out, j, centred);
    }
}

INLINE void centre_rows(Type type, const Block *block, char *out, bool single) {
    const Index width = block->width;
    for (Index r = 0; r < block->count; r++) {
        const Index group = group_of(block, r);
        const double *shift = shift_of(block, group), root = root_of(block, r);
        double *sums = sums_of(block, group);
        if (single)
            centre_row(type, true, width, row_of(block, r), shift, root, sums, out + r * width * 4);
        else
            centre_row(type, false, width, row_of(block, r), shift, root, sums,
                       out + r * width * 8);
    }
}

static void centre(const Block *block, void *out, bool single) {
#define CENTRE(constant, name, size)                                                               \
    case constant: centre_rows(constant, block, out, single); break;
    switch (block->type) { FOR_EACH_TYPE(CENTRE) }
#undef CENTRE
}
