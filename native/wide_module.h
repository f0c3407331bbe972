// The functions of the module that serve the solvers for wide data. Only module.c includes it.
#pragma once

#include "arguments.h"

// Parse a thin matrix for rows of this width, and its result.
static bool parse_thin(Held *held, PyObject *matrix_array, PyObject *out_array, Index width,
                       Thin *thin) {
    Py_buffer *matrix = matrix_of(held, matrix_array, "matrix", DOUBLES_IN, width + 1, ANY), *out;
    if (!matrix) return false;
    if (matrix->shape[1] % THIN) return refuse("matrix has the wrong shape");
    if (!(out = matrix_of(held, out_array, "out", DOUBLES_OUT, width + 1, matrix->shape[1])))
        return false;
    *thin = (Thin){matrix->buf, out->buf, matrix->shape[1]};
    return true;
}

static bool parse_weights(Held *held, PyObject *array, Index count, const double **weights) {
    if (array == Py_None) return *weights = NULL, true;
    Py_buffer *view = vector_of(held, array, "weights", DOUBLES_IN, count);
    if (view) *weights = view->buf;
    return view;
}

static bool scatter_part(const Block *part, Index Py_UNUSED(first), const void *arguments) {
    const Call *call = arguments;
    return call->kernel->scatter_times(part, &call->thin);
}

static PyObject *scatter_times(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *rows, *origin, *weights, *matrix, *out;
    const char *type;
    int swapped;
    Call call = {0};
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&(Osp)OOOO", kernel_named, &call.kernel, &rows, &type,
                          &swapped, &origin, &weights, &matrix, &out) ||
        !(call.kernel->scatter_times || refuse("this kernel has no tile")) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Block block;
    Layout layout;
    if (parse_rows(&held, rows, type, swapped, &block, &layout) &&
        parse_columns(&held, origin, "origin", &block, &block.shifts) &&
        parse_weights(&held, weights, block.count, &block.weights) &&
        parse_thin(&held, matrix, out, block.width, &call.thin))
        run(&block, layout, scatter_part, &call);
    return release(&held);
}

static PyObject *sparse_scatter_times(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *weight_array, *matrix, *out;
    const Kernel *kernel;
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&O!OOO", kernel_named, &kernel, &PyTuple_Type, &tuple,
                          &weight_array, &matrix, &out) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Sparse rows;
    const double *weights;
    Thin thin;
    if (parse_sparse(&held, tuple, false, &rows) &&
        parse_weights(&held, weight_array, rows.count, &weights) &&
        parse_thin(&held, matrix, out, rows.width, &thin)) {
        Py_BEGIN_ALLOW_THREADS;
        kernel->sparse_scatter_times(&rows, weights, &thin);
        Py_END_ALLOW_THREADS;
    }
    return release(&held);
}

static bool parse_coded(Held *held, PyObject *code_array, PyObject *level_array, Coded *rows) {
    Py_buffer *codes = matrix_of(held, code_array, "codes", (Items){"B", 1, false}, ANY, ANY),
              *levels;
    if (!codes ||
        !(levels = matrix_of(held, level_array, "levels", DOUBLES_IN, codes->shape[0], LEVELS)))
        return false;
    *rows = (Coded){codes->buf, levels->buf, codes->shape[0], codes->shape[1]};
    return true;
}

static PyObject *multiply_coded(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *codes, *levels, *gram;
    const Kernel *kernel;
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&OOO", kernel_named, &kernel, &codes, &levels, &gram) ||
        !(kernel->multiply_coded || refuse("this kernel has no tile")) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Coded rows;
    Py_buffer *view;
    if (parse_coded(&held, codes, levels, &rows) &&
        (view = matrix_of(&held, gram, "gram", DOUBLES_OUT, rows.width, rows.width))) {
        bool done;
        Py_BEGIN_ALLOW_THREADS;
        done = kernel->multiply_coded(&rows, view->buf);
        Py_END_ALLOW_THREADS;
        if (!done) PyErr_NoMemory();
    }
    return release(&held);
}

static void decode_rows(const Coded *rows, double *out) {
    for (Index r = 0, width = rows->width; r < rows->count; r++, out += width) {
        const uint8_t *codes = rows->codes + r * width;
        const double *levels = rows->levels + r * LEVELS;
#pragma GCC unroll 4
        for (Index j = 0; j < width; j++)
            out[j] = levels[codes[j] % LEVELS];
    }
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *codes, *levels, *out;
    Held held;
    if (!PyArg_ParseTuple(arguments, "OOO", &codes, &levels, &out) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Coded rows;
    Py_buffer *view;
    if (parse_coded(&held, codes, levels, &rows) &&
        (view = matrix_of(&held, out, "out", DOUBLES_OUT, rows.count, rows.width))) {
        Py_BEGIN_ALLOW_THREADS;
        decode_rows(&rows, view->buf);
        Py_END_ALLOW_THREADS;
    }
    return release(&held);
}
