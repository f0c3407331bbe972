// The kernel for any processor. It has no tile, so BLAS multiplies the rows that it centres.
#include "centre.h"
#include "columns.h"
#include "sparse.h"
#include "sparse_scatter.h"

const Kernel portable_kernel = {.name = "portable", PLAIN_LOOPS};
