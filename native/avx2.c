// The kernel for AVX2 with FMA: a tile of 4 × 3 of its 16 registers.
#include <immintrin.h>

#include "kernel.h"

#define VECTOR_BYTES 32
#define TILE_ROWS 4
#define HAS_BYTE_PRODUCT 0

typedef __m256i Vector;

INLINE Vector add_short_products(Vector total, Vector left, Vector right) {
    return _mm256_add_epi32(total, _mm256_madd_epi16(left, right));
}

#include "coded.h"
#include "columns.h"
#include "dense.h"
#include "project.h"
#include "scatter.h"
#include "sparse.h"
#include "sparse_scatter.h"

const Kernel avx2_kernel = {.name = "avx2", PLAIN_LOOPS, TILED_LOOPS};
