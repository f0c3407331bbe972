// The module eigenstream.products._native. Its stub, _native.pyi, says what each function does.
#include "arguments.h"

static const Kernel *kernels[4];
static int kernel_count;

// List the kernels that this processor can run, fastest first.
static void find_kernels(void) {
    kernel_count = 0;
#ifdef X86_KERNELS
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");
    if (avx512 && __builtin_cpu_supports("avx512vnni"))
        kernels[kernel_count++] = &avx512_vnni_kernel;
    if (avx512) kernels[kernel_count++] = &avx512_kernel;
    if (avx2) kernels[kernel_count++] = &avx2_kernel;
#endif
    kernels[kernel_count++] = &portable_kernel;
}

// A converter for PyArg_ParseTuple, from the name of a kernel.
static int kernel_named(PyObject *name, void *out) {
    for (int i = 0; PyUnicode_Check(name) && i < kernel_count; i++)
        if (!PyUnicode_CompareWithASCIIString(name, kernels[i]->name)) {
            *(const Kernel **)out = kernels[i];
            return true;
        }
    return refuse("this processor has no such kernel");
}

static PyObject *list_kernels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyObject *names = PyTuple_New(kernel_count);
    for (int i = 0; names && i < kernel_count; i++) {
        PyObject *name = PyUnicode_FromString(kernels[i]->name);
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
}

// What a dense call needs besides its block.
typedef struct {
    const Kernel *kernel;
    int single;
    char *out;
    double **grams;
    Index gram_count, share, shares;
    Affine map;
    Steps steps;
    double *counts;
    bool *suspect;
    Thin thin;
} Call;

static void run(const Block *block, Layout layout, Work work, const Call *call) {
    bool done;
    Py_BEGIN_ALLOW_THREADS;
    done = in_parts(block, layout, work, call);
    Py_END_ALLOW_THREADS;
    if (!done) PyErr_NoMemory();
}

static bool centre_part(const Block *part, Index first, const void *arguments) {
    const Call *call = arguments;
    const Index row_bytes = part->width * (call->single ? 4 : 8);
    call->kernel->centre(part, call->out + first * row_bytes, call->single);
    return true;
}

static PyObject *centre(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *out;
    Call call = {0};
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&O!Op", kernel_named, &call.kernel, &PyTuple_Type, &tuple,
                          &out, &call.single) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    const Items items = call.single ? SINGLES_OUT : DOUBLES_OUT;
    Block block;
    Layout layout;
    Py_buffer *view;
    if (parse_block(&held, tuple, &block, &layout) &&
        (view = matrix_of(&held, out, "out", items, block.count, block.width))) {
        call.out = view->buf;
        run(&block, layout, centre_part, &call);
    }
    return release(&held);
}

static bool multiply_part(const Block *part, Index Py_UNUSED(first), const void *arguments) {
    const Call *call = arguments;
    const Target target = {call->grams, call->gram_count > 1, call->single, call->share,
                           call->shares};
    return call->kernel->multiply(part, &target);
}

static bool parse_grams(Held *held, PyObject *grams, const Block *block, Call *call) {
    const Index count = PyTuple_Size(grams), width = block->width;
    if (count != 1 && count != block->group_count) return refuse("grams has the wrong length");
    call->gram_count = count;
    if (!(call->grams = PyMem_Calloc((size_t)count, sizeof(double *)))) return PyErr_NoMemory();
    for (Index i = 0; i < count; i++) {
        PyObject *gram = PyTuple_GetItem(grams, i);
        Py_buffer *view = matrix_of(held, gram, "gram", DOUBLES_OUT, width, width);
        if (!view) return false;
        call->grams[i] = view->buf;
    }
    return true;
}

static PyObject *multiply(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *steps, *grams;
    Call call = {0};
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&O!OO!pnn", kernel_named, &call.kernel, &PyTuple_Type,
                          &tuple, &steps, &PyTuple_Type, &grams, &call.single, &call.share,
                          &call.shares) ||
        !(call.kernel->multiply || refuse("this kernel has no tile")) ||
        !((0 <= call.share && call.share < call.shares && call.shares <= INT32_MAX) ||
          refuse("the share is out of range")) ||
        !start_holding(&held, MOST_ARRAYS + PyTuple_Size(grams)))
        return NULL;
    Block block;
    Layout layout;
    if (parse_block(&held, tuple, &block, &layout) &&
        parse_steps(&held, steps, &call.steps, &block) && parse_grams(&held, grams, &block, &call))
        run(&block, layout, multiply_part, &call);
    PyMem_Free(call.grams);
    return release(&held);
}

static bool project_part(const Block *part, Index first, const void *arguments) {
    const Call *call = arguments;
    char *out = call->out + first * call->map.width * (call->single ? 4 : 8);
    return call->kernel->project(part, &call->map, out, call->single, call->suspect);
}

static PyObject *project(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *rows, *steps, *origin, *offset, *matrix_array, *out_array;
    const char *type;
    int swapped;
    bool suspect = false;
    Call call = {.suspect = &suspect};
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&(Osp)OOOOOp", kernel_named, &call.kernel, &rows, &type,
                          &swapped, &steps, &origin, &offset, &matrix_array, &out_array,
                          &call.single) ||
        !(call.kernel->project || refuse("this kernel has no tile")) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    const Items items = call.single ? SINGLES_OUT : DOUBLES_OUT;
    Block block;
    Layout layout;
    Py_buffer *matrix, *out;
    if (parse_rows(&held, rows, type, swapped, &block, &layout) &&
        parse_steps(&held, steps, &call.steps, &block) &&
        parse_columns(&held, origin, "origin", &block, &call.map.origin) &&
        parse_columns(&held, offset, "offset", &block, &call.map.offset) &&
        (matrix = matrix_of(&held, matrix_array, "matrix", DOUBLES_IN, block.width, ANY)) &&
        (matrix->len || refuse("matrix has the wrong shape")) &&
        (out = matrix_of(&held, out_array, "out", items, block.count, matrix->shape[1]))) {
        call.map.matrix = matrix->buf, call.map.width = matrix->shape[1], call.out = out->buf;
        run(&block, layout, project_part, &call);
    }
    PyObject *none = release(&held);
    Py_XDECREF(none);
    return none ? PyBool_FromLong(!suspect) : NULL;
}

static bool sum_part(const Block *part, Index Py_UNUSED(first), const void *arguments) {
    const Call *call = arguments;
    call->kernel->sum_columns(part, (double *)call->out, call->counts);
    return true;
}

static PyObject *sum_columns(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *steps, *square_array, *count_array;
    Call call = {0};
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&O!OOO", kernel_named, &call.kernel, &PyTuple_Type, &tuple,
                          &steps, &square_array, &count_array) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Block block;
    Layout layout;
    Py_buffer *squares, *counts = NULL;
    if (parse_block(&held, tuple, &block, &layout) &&
        parse_steps(&held, steps, &call.steps, &block) &&
        (squares = vector_of(&held, square_array, "squares", DOUBLES_OUT, block.width)) &&
        (count_array == Py_None ||
         (counts = vector_of(&held, count_array, "counts", DOUBLES_OUT, block.width)))) {
        call.out = squares->buf, call.counts = counts ? counts->buf : NULL;
        run(&block, layout, sum_part, &call);
    }
    return release(&held);
}

static bool prepare_part(const Block *part, Index first, const void *arguments) {
    const Call *call = arguments;
    call->kernel->prepare(part, (double *)call->out + first * part->width);
    return true;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *rows, *steps, *out_array;
    const char *type;
    int swapped;
    Call call = {0};
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&(Osp)O!O", kernel_named, &call.kernel, &rows, &type,
                          &swapped, &PyTuple_Type, &steps, &out_array) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Block block;
    Layout layout;
    Py_buffer *out;
    if (parse_rows(&held, rows, type, swapped, &block, &layout) &&
        parse_steps(&held, steps, &call.steps, &block) &&
        (out = matrix_of(&held, out_array, "out", DOUBLES_OUT, block.count, block.width))) {
        call.out = out->buf;
        run(&block, layout, prepare_part, &call);
    }
    return release(&held);
}

static PyObject *multiply_sparse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *gram;
    const Kernel *kernel;
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&O!O", kernel_named, &kernel, &PyTuple_Type, &tuple,
                          &gram) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Sparse rows;
    Py_buffer *view;
    if (parse_sparse(&held, tuple, true, &rows) &&
        (view = matrix_of(&held, gram, "gram", DOUBLES_OUT, rows.width, rows.width))) {
        bool done;
        Py_BEGIN_ALLOW_THREADS;
        done = kernel->multiply_sparse(&rows, view->buf);
        Py_END_ALLOW_THREADS;
        if (!done) PyErr_NoMemory();
    }
    return release(&held);
}

static PyObject *project_sparse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *matrix_array, *out_array;
    const Kernel *kernel;
    Held held;
    if (!PyArg_ParseTuple(arguments, "O&O!OO", kernel_named, &kernel, &PyTuple_Type, &tuple,
                          &matrix_array, &out_array) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Sparse rows;
    Py_buffer *matrix, *out;
    if (parse_sparse(&held, tuple, false, &rows) &&
        (matrix = matrix_of(&held, matrix_array, "matrix", DOUBLES_IN, rows.width, ANY)) &&
        (out = matrix_of(&held, out_array, "out", DOUBLES_OUT, rows.count, matrix->shape[1]))) {
        Py_BEGIN_ALLOW_THREADS;
        kernel->project_sparse(&rows, matrix->buf, matrix->shape[1], out->buf);
        Py_END_ALLOW_THREADS;
    }
    return release(&held);
}

static void add_sparse_sums(const Sparse *rows, const Block *block, bool ones) {
    for (Index r = 0; r < rows->count; r++) {
        double *sums = block->sums + (block->groups ? block->groups[r] : 0) * rows->width;
        const double weight = block->weights ? block->weights[r] : 1;
        for (int64_t at = rows->starts[r]; at < rows->starts[r + 1]; at++)
            sums[rows->columns[at]] += ones ? weight : weight * rows->values[at];
    }
}

static PyObject *sum_sparse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tuple, *groups, *weights, *sums;
    int ones;
    Held held;
    if (!PyArg_ParseTuple(arguments, "O!OOOp", &PyTuple_Type, &tuple, &groups, &weights, &sums,
                          &ones) ||
        !start_holding(&held, MOST_ARRAYS))
        return NULL;
    Sparse rows;
    if (!parse_sparse(&held, tuple, false, &rows)) return release(&held);
    Block block = {.count = rows.count, .width = rows.width};
    if (parse_groups(&held, groups, weights, sums, &block)) {
        Py_BEGIN_ALLOW_THREADS;
        add_sparse_sums(&rows, &block, ones);
        Py_END_ALLOW_THREADS;
    }
    return release(&held);
}

#include "wide_module.h"

static PyMethodDef functions[] = {
    {"kernels", list_kernels, METH_NOARGS, NULL},
    {"centre", centre, METH_VARARGS, NULL},
    {"multiply", multiply, METH_VARARGS, NULL},
    {"project", project, METH_VARARGS, NULL},
    {"sum_columns", sum_columns, METH_VARARGS, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"multiply_sparse", multiply_sparse, METH_VARARGS, NULL},
    {"project_sparse", project_sparse, METH_VARARGS, NULL},
    {"sum_sparse", sum_sparse, METH_VARARGS, NULL},
    {"scatter_times", scatter_times, METH_VARARGS, NULL},
    {"sparse_scatter_times", sparse_scatter_times, METH_VARARGS, NULL},
    {"decode", decode, METH_VARARGS, NULL},
    {"multiply_coded", multiply_coded, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    find_kernels();
    return PyModuleDef_Init(&module);
}
