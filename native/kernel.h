// What the binding asks of a kernel. docs/kernel.md says how the kernels work.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// An argument that is constant at the call leaves one copy of the loops for each of its values.
#define INLINE static inline __attribute__((always_inline))

enum { CACHE_LINE = 64 };

typedef ptrdiff_t Index;

// The largest value whose square is finite. A larger one, or one that is not finite, is a bad
// value.
#define LARGEST_VALUE 0x1.fffffffffffffp511

// The stored types, with NumPy's name and the size of each.
#define FOR_EACH_TYPE(DO)                                                                          \
    DO(FLOAT64, "float64", 8)                                                                      \
    DO(FLOAT32, "float32", 4)                                                                      \
    DO(FLOAT16, "float16", 2)                                                                      \
    DO(BFLOAT16, "bfloat16", 2)                                                                    \
    DO(INT8, "int8", 1)                                                                            \
    DO(UINT8, "uint8", 1)                                                                          \
    DO(INT16, "int16", 2)                                                                          \
    DO(UINT16, "uint16", 2)                                                                        \
    DO(INT32, "int32", 4)                                                                          \
    DO(UINT32, "uint32", 4)                                                                        \
    DO(INT64, "int64", 8)                                                                          \
    DO(UINT64, "uint64", 8)

#define TYPE_CONSTANT(constant, name, size) constant,
typedef enum { FOR_EACH_TYPE(TYPE_CONSTANT) } Type;

// What is done to each column, in this order: a NaN is filled, the shift is taken off, and the rest
// is multiplied by the factor, clipped to ±clip and multiplied by the weight. A filled value beyond
// ±largest becomes NaN, so that clipping cannot hide it.
typedef struct {
    const double *fill, *shift, *factors, *weights;
    double clip, largest;
} Steps;

// Dense rows. The values of a row are adjacent and in this machine's byte order, at any alignment.
typedef struct {
    const char *rows;
    Type type;
    Index count, width, item_size;
    Index stride;          // The bytes from one row to the next.
    const Steps *steps;    // What is done to the values first, or NULL.
    const double *weights; // One for each row, or NULL.
    const Index *groups;   // One for each row, or NULL if there is one group.
    Index group_count;
    const double *shifts; // What to subtract: a row for each group, or one row for all.
    bool shared_shift;
    double *sums; // A row for each group, to which its centred, weighted rows are added.
} Block;

// Where the product of a block goes, and how it is taken.
typedef struct {
    double *const *grams; // One matrix, or one for each group.
    bool by_group, single;
    // Threads may divide the rows of the matrices among them, which changes no bit of the result.
    Index share, shares;
} Target;

// The map from a row to (row − origin − offset) @ matrix, which has `width` columns.
typedef struct {
    const double *origin, *offset, *matrix;
    Index width;
} Affine;

// Compressed sparse rows.
typedef struct {
    const double *values;
    const int32_t *columns;
    const int64_t *starts; // count + 1 of them.
    Index count, width;
} Sparse;

// The columns of a thin matrix come in multiples of THIN. A row of codes has LEVELS values.
enum { THIN = CACHE_LINE / sizeof(double), LEVELS = 4 };

// A thin matrix, and the result of the same shape. Each has a row for each column, and one more.
typedef struct {
    const double *matrix;
    double *out;
    Index width;
} Thin;

// Rows of codes, and for each row the value of each code.
typedef struct {
    const uint8_t *codes;
    const double *levels;
    Index count, width;
} Coded;

// Unless it says otherwise, a function that returns a bool returns false when it is out of memory.
// Only `multiply`, `project`, `sum_columns` and `prepare` take a block that has steps.
typedef struct {
    const char *name;
    // Write the centred rows, times the roots of their weights, as float or double.
    void (*centre)(const Block *block, void *out, bool single);
    // Add the product of those rows to the upper triangle of one matrix, or of each group's own.
    // What lies below the diagonal is left undefined. NULL if the kernel has no tile.
    bool (*multiply)(const Block *block, const Target *target);
    // The same for sparse rows, whose columns must increase along each row.
    bool (*multiply_sparse)(const Sparse *rows, double *gram);
    // Add the product of the rows with a matrix of `width` columns to `out`.
    void (*project_sparse)(const Sparse *rows, const double *matrix, Index width, double *out);
    // Write the map of the rows as float or double, and set `suspect` if they may hold a bad value.
    // NULL if the kernel has no tile.
    bool (*project)(const Block *block, const Affine *map, void *out, bool single, bool *suspect);
    // Add the centred, weighted rows to the sums of their groups, and their weighted squares to
    // `squares`. If there are `counts`, those get the weight of all but NaNs, and bad values add
    // nothing to the rest. It is fastest on rows that are sorted by group.
    void (*sum_columns)(const Block *block, double *squares, double *counts);
    // Write the rows after their steps.
    void (*prepare)(const Block *block, double *out);
    // Add w·yᵀ(y @ matrix) to the result, where y is a row less any shift, and then a 1.
    bool (*scatter_times)(const Block *block, const Thin *thin); // NULL without a tile.
    void (*sparse_scatter_times)(const Sparse *rows, const double *weights, const Thin *thin);
    // As `multiply`, for the values that the codes stand for. NULL without a tile.
    bool (*multiply_coded)(const Coded *rows, double *gram);
} Kernel;

// The members that every kernel has, and those that need a tile.
#define PLAIN_LOOPS                                                                                \
    .centre = centre, .multiply_sparse = multiply_sparse, .project_sparse = project_sparse,        \
    .sparse_scatter_times = sparse_scatter_times, .sum_columns = sum_columns, .prepare = prepare
#define TILED_LOOPS                                                                                \
    .multiply = multiply, .multiply_coded = multiply_coded, .scatter_times = scatter_times,        \
    .project = project

extern const Kernel portable_kernel, avx2_kernel, avx512_kernel, avx512_vnni_kernel;

INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

INLINE Index larger(Index a, Index b) { return a > b ? a : b; }

INLINE Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
