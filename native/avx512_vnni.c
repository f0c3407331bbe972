// The kernel for AVX-512 with VNNI, which multiplies and adds integers in one instruction.
#include <immintrin.h>

#include "kernel.h"

#define VECTOR_BYTES 64
#define TILE_ROWS 8
#define HAS_BYTE_PRODUCT 1

typedef __m512i Vector;

// With the intrinsics for these, GCC copies each total to another register and back.
INLINE Vector add_short_products(Vector total, Vector left, Vector right) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(left), "v"(right));
    return total;
}

INLINE Vector add_byte_products(Vector total, Vector unsigned_left, Vector right) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(unsigned_left), "v"(right));
    return total;
}

#include "coded.h"
#include "columns.h"
#include "dense.h"
#include "project.h"
#include "scatter.h"
#include "sparse.h"
#include "sparse_scatter.h"

const Kernel avx512_vnni_kernel = {.name = "avx512+vnni", PLAIN_LOOPS, TILED_LOOPS};
