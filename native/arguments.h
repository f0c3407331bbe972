// Python's arrays as the structs of kernel.h, with every shape, type and index checked.
//
// Each function here that fails sets an exception, and returns false or NULL.
#pragma once

#include <Python.h>

#include "layout.h"

enum { ANY = -1, MOST_ARRAYS = 12 };

// The buffers that a call holds.
typedef struct {
    Py_buffer *views;
    Index count;
} Held;

static bool refuse(const char *problem) {
    PyErr_SetString(PyExc_ValueError, problem);
    return false;
}

static bool start_holding(Held *held, Index most) {
    *held = (Held){PyMem_Calloc((size_t)most, sizeof(Py_buffer)), 0};
    return held->views || PyErr_NoMemory();
}

// Release the buffers, and return None unless an exception is set.
static PyObject *release(Held *held) {
    while (held->count)
        PyBuffer_Release(&held->views[--held->count]);
    PyMem_Free(held->views);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static Py_buffer *hold(Held *held, PyObject *array, int flags) {
    if (PyObject_GetBuffer(array, &held->views[held->count], flags) < 0) return NULL;
    return &held->views[held->count++];
}

// The items of an array: the codes that the buffer protocol may give them, and their size.
typedef struct {
    const char *codes;
    Index size;
    bool written;
} Items;

static const Items DOUBLES_IN = {"d", 8, false}, DOUBLES_OUT = {"d", 8, true},
                   SINGLES_OUT = {"f", 4, true}, INDICES = {"ilqn", sizeof(Index), false},
                   INT32S = {"il", 4, false}, INT64S = {"lq", 8, false};

// Return an aligned, C-ordered array of one or two dimensions. A length may be ANY.
static Py_buffer *array_of(Held *held, PyObject *array, const char *name, Items items,
                           int dimensions, Index length, Index width) {
    const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (items.written ? PyBUF_WRITABLE : 0);
    Py_buffer *view = hold(held, array, flags);
    if (!view) return NULL;
    if (strlen(view->format) != 1 || !strchr(items.codes, view->format[0]) ||
        view->itemsize != items.size || (view->len && (uintptr_t)view->buf % (size_t)items.size)) {
        PyErr_Format(PyExc_ValueError, "%s has the wrong type or alignment", name);
        return NULL;
    }
    if (view->ndim != dimensions || (length != ANY && view->shape[0] != length) ||
        (width != ANY && view->shape[1] != width)) {
        PyErr_Format(PyExc_ValueError, "%s has the wrong shape", name);
        return NULL;
    }
    return view;
}

static Py_buffer *vector_of(Held *held, PyObject *array, const char *name, Items items,
                            Index length) {
    return array_of(held, array, name, items, 1, length, ANY);
}

static Py_buffer *matrix_of(Held *held, PyObject *array, const char *name, Items items,
                            Index length, Index width) {
    return array_of(held, array, name, items, 2, length, width);
}

static bool find_type(const char *wanted, Index item_size, Type *type) {
#define MATCH(constant, name, size)                                                                \
    if (!strcmp(wanted, name) && item_size == size) return *type = constant, true;
    FOR_EACH_TYPE(MATCH)
#undef MATCH
    return refuse("the rows are not of a known type");
}

// Fill in the groups, weights and sums of a block whose count and width are known.
static bool parse_groups(Held *held, PyObject *groups, PyObject *weights, PyObject *sums,
                         Block *block) {
    Py_buffer *view = matrix_of(held, sums, "sums", DOUBLES_OUT, ANY, block->width);
    if (!view) return false;
    block->sums = view->buf, block->group_count = view->shape[0];
    if (weights != Py_None) {
        if (!(view = vector_of(held, weights, "weights", DOUBLES_IN, block->count))) return false;
        block->weights = view->buf;
    }
    if (groups == Py_None) return block->group_count == 1 || refuse("sums has the wrong shape");
    if (!(view = vector_of(held, groups, "groups", INDICES, block->count))) return false;
    block->groups = view->buf;

    bool outside = false;
    Py_BEGIN_ALLOW_THREADS;
    for (Index r = 0; r < block->count; r++)
        outside |= (size_t)block->groups[r] >= (size_t)block->group_count;
    Py_END_ALLOW_THREADS;
    return !outside || refuse("a group is out of range");
}

static bool parse_rows(Held *held, PyObject *rows, const char *type, bool swapped, Block *block,
                       Layout *layout) {
    Py_buffer *view = hold(held, rows, PyBUF_STRIDES);
    if (!view) return false;
    if (view->ndim != 2) return refuse("rows has the wrong shape");
    *block = (Block){.rows = view->buf,
                     .count = view->shape[0],
                     .width = view->shape[1],
                     .item_size = view->itemsize,
                     .stride = view->strides[0]};
    *layout = (Layout){view->strides[1], swapped};
    return find_type(type, view->itemsize, &block->type);
}

// Parse (rows, type, swapped, shifts, groups, weights, sums).
static bool parse_block(Held *held, PyObject *tuple, Block *block, Layout *layout) {
    PyObject *rows, *shifts, *groups, *weights, *sums;
    const char *type;
    int swapped;
    if (!PyArg_ParseTuple(tuple, "OspOOOO", &rows, &type, &swapped, &shifts, &groups, &weights,
                          &sums))
        return false;
    if (!parse_rows(held, rows, type, swapped, block, layout)) return false;
    if (!parse_groups(held, groups, weights, sums, block)) return false;
    Py_buffer *view = matrix_of(held, shifts, "shifts", DOUBLES_IN, ANY, block->width);
    if (!view) return false;
    block->shifts = view->buf, block->shared_shift = view->shape[0] == 1;
    return block->shared_shift || view->shape[0] == block->group_count ||
           refuse("shifts has the wrong shape");
}

// Point `out` at a value for each column of the block.
static bool parse_columns(Held *held, PyObject *array, const char *name, const Block *block,
                          const double **out) {
    Py_buffer *view = vector_of(held, array, name, DOUBLES_IN, block->width);
    if (view) *out = view->buf;
    return view;
}

// Parse None, or (fill, shift, factors, weights, clip, largest) into `steps` for the block.
static bool parse_steps(Held *held, PyObject *tuple, Steps *steps, Block *block) {
    if (tuple == Py_None) return true;
    PyObject *fill, *shift, *factors, *weights;
    block->steps = steps;
    return PyArg_Parse(tuple, "(OOOOdd)", &fill, &shift, &factors, &weights, &steps->clip,
                       &steps->largest) &&
           parse_columns(held, fill, "fill", block, &steps->fill) &&
           parse_columns(held, shift, "shift", block, &steps->shift) &&
           parse_columns(held, factors, "factors", block, &steps->factors) &&
           parse_columns(held, weights, "weights", block, &steps->weights);
}

static const char *sparse_problem(const Sparse *rows, Index entries, bool sorted) {
    const int64_t *starts = rows->starts;
    if (starts[0] < 0 || starts[rows->count] > entries) return "a row start is out of range";
    for (Index r = 0; r < rows->count; r++)
        if (starts[r] > starts[r + 1]) return "the row starts are out of order";
    int outside = 0, unsorted = 0;
    for (int64_t at = starts[0]; at < starts[rows->count]; at++)
        outside |= (uint32_t)rows->columns[at] >= (uint32_t)rows->width;
    for (Index r = 0; sorted && r < rows->count; r++)
        for (int64_t at = starts[r] + 1; at < starts[r + 1]; at++)
            unsorted |= rows->columns[at - 1] >= rows->columns[at];
    return outside ? "a column is out of range" : unsorted ? "the columns are out of order" : NULL;
}

// Parse (values, columns, starts, width).
static bool parse_sparse(Held *held, PyObject *tuple, bool sorted, Sparse *rows) {
    PyObject *value_array, *column_array, *start_array;
    Py_buffer *values, *columns, *starts;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(tuple, "OOOn", &value_array, &column_array, &start_array, &width) ||
        !(values = vector_of(held, value_array, "values", DOUBLES_IN, ANY)) ||
        !(columns = vector_of(held, column_array, "columns", INT32S, values->shape[0])) ||
        !(starts = vector_of(held, start_array, "starts", INT64S, ANY)))
        return false;
    if (starts->shape[0] < 1) return refuse("starts has the wrong shape");
    if (width < 0 || width > INT32_MAX) return refuse("the width is out of range");
    *rows = (Sparse){values->buf, columns->buf, starts->buf, starts->shape[0] - 1, width};

    const char *problem;
    Py_BEGIN_ALLOW_THREADS;
    problem = sparse_problem(rows, values->shape[0], sorted);
    Py_END_ALLOW_THREADS;
    return !problem || refuse(problem);
}
