// The kernel for AVX-512 without VNNI: a tile of 8 × 3 of its 32 registers.
#include <immintrin.h>

#include "kernel.h"

#define VECTOR_BYTES 64
#define TILE_ROWS 8
#define HAS_BYTE_PRODUCT 0

typedef __m512i Vector;

INLINE Vector add_short_products(Vector total, Vector left, Vector right) {
    return _mm512_add_epi32(total, _mm512_madd_epi16(left, right));
}

#include "coded.h"
#include "columns.h"
#include "dense.h"
#include "project.h"
#include "scatter.h"
#include "sparse.h"
#include "sparse_scatter.h"

const Kernel avx512_kernel = {.name = "avx512", PLAIN_LOOPS, TILED_LOOPS};
