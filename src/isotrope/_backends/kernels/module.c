/* The kernels' interface to Python: it checks every buffer, and calls them without the GIL.
 * compiled.py is its only caller, and says what the arguments mean. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

#include "kernels.h"

#ifdef HAS_X86
#include <cpuid.h>
#endif

/* The variants that this processor can run, best first. */
static const Variant *variants[3];
static int n_variants;

static void find_variants(void) {
    n_variants = 0;
#ifdef HAS_X86
    unsigned a, b, c = 0, d;
    __get_cpuid(1, &a, &b, &c, &d);
    bool has_avx2 = __builtin_cpu_supports("avx2") && (c & bit_FMA) && (c & bit_F16C);
    if (has_avx2 && __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        variants[n_variants++] = &avx512;
    if (has_avx2) variants[n_variants++] = &avx2;
#endif
#ifdef HAS_NEON
    variants[n_variants++] = &neon;
#endif
}

/* The buffers of one call. After a failure, each function here does nothing. */
typedef struct {
    Py_buffer held[12];
    int count;
    bool failed;
} Call;

static void require(Call *call, bool condition, const char *message) {
    if (call->failed || condition) return;
    PyErr_SetString(PyExc_ValueError, message);
    call->failed = true;
}

static const Variant *variant_named(Call *call, const char *name) {
    for (int i = 0; i < n_variants; i++)
        if (strcmp(variants[i]->name, name) == 0) return variants[i];
    require(call, false, "This processor cannot run those kernels.");
    return NULL;
}

static Type type_of(const Py_buffer *view) {
    const char *format = view->format + (view->format[0] == '=' || view->format[0] == '<');
    if (view->itemsize == 2 && strstr(format, "H:bfloat16:")) return BFLOAT16;
    if (strlen(format) != 1) return UNKNOWN;
    if (strchr("ilq", *format)) return view->itemsize == 4 ? INT32 : INT64;
    const char *codes = "dfeHhBb", *code = strchr(codes, *format);
    return code ? (Type)(code - codes) : UNKNOWN;
}

static const Py_buffer *hold(Call *call, PyObject *array, int flags) {
    Py_buffer *view = &call->held[call->count];
    if (call->failed || PyObject_GetBuffer(array, view, flags | PyBUF_FORMAT) < 0) {
        call->failed = true;
        return NULL;
    }
    call->count++;
    return view;
}

static Block block_of(Call *call, PyObject *array, int flags) {
    const Py_buffer *view = hold(call, array, flags | PyBUF_STRIDES);
    require(call, view && view->ndim == 2 && type_of(view) <= BFLOAT16,
            "A block must be a matrix of floats or of 8- or 16-bit integers.");
    if (call->failed) return (Block){0};
    Block block = {view->buf,        type_of(view),
                   view->shape[0],   view->shape[1],
                   view->strides[0], view->shape[1] == 1 ? view->itemsize : view->strides[1]};
    require(call, block.rows > 0 && block.columns > 0 && block.columns < 1 << 28,
            "A block must have rows, and from 1 to 2^28 columns.");
    return call->failed ? (Block){0} : block;
}

/* The start of an aligned, contiguous array of exactly `count` numbers. */
static void *numbers_of(Call *call, PyObject *array, int flags, Type type, Size count) {
    const Py_buffer *view = hold(call, array, flags | PyBUF_C_CONTIGUOUS);
    require(call,
            view && type_of(view) == type && view->len / size_of(type) == count &&
                (uintptr_t)view->buf % size_of(type) == 0,
            "An array does not have the type or the size that the block needs.");
    return call->failed ? NULL : view->buf;
}

/* From (shift, fill or None, weights or None, center_rows). */
static Preprocess preprocess_of(Call *call, PyObject *parts, const Block *values) {
    PyObject *shift, *fill, *weights;
    int center_rows;
    if (call->failed || !PyArg_ParseTuple(parts, "OOOp", &shift, &fill, &weights, &center_rows))
        return call->failed = true, (Preprocess){0};
    Size width = round_up(values->columns, PADDING);
    Preprocess steps = {numbers_of(call, shift, 0, FLOAT64, width), .center_rows = center_rows};
    if (fill != Py_None) steps.fill = numbers_of(call, fill, 0, FLOAT64, width);
    if (weights != Py_None) steps.weights = numbers_of(call, weights, 0, FLOAT64, values->rows);
    return steps;
}

static SparseBlock sparse_block_of(Call *call, PyObject *parts) {
    PyObject *arrays[3];
    Py_ssize_t rows, columns;
    if (!call->failed)
        call->failed =
            !PyArg_ParseTuple(parts, "OOO(nn)", arrays, arrays + 1, arrays + 2, &rows, &columns);
    const Py_buffer *views[3];
    for (int i = 0; i < 3 && !call->failed; i++)
        views[i] = hold(call, arrays[i], PyBUF_C_CONTIGUOUS);
    if (call->failed) return (SparseBlock){0};
    Type type = type_of(views[0]), index_type = type_of(views[1]);
    require(call,
            type <= FLOAT32 && (index_type == INT32 || index_type == INT64) &&
                type_of(views[2]) == index_type,
            "Sparse rows must hold float32 or float64, with indices of one type.");
    require(call,
            rows >= 0 && rows == views[2]->len / size_of(index_type) - 1 && columns > 0 &&
                columns < (Size)1 << 34,
            "The sparse rows do not have the shape that they state.");
    if (call->failed) return (SparseBlock){0};
    Size stored = least(views[0]->len / size_of(type), views[1]->len / size_of(index_type));
    return (SparseBlock){views[0]->buf, views[1]->buf, views[2]->buf, type,
                         index_type,    rows,          columns,       stored};
}

/* A map, from (variant, type, layout, inputs, outputs, matrix, bias). */
static Map map_of(Call *call, PyObject *parts, const Variant **variant, Type *type, Size *inputs) {
    const char *name;
    int code, layout;
    Py_ssize_t outputs;
    PyObject *matrix, *bias;
    if (!PyArg_ParseTuple(parts, "siinnOO", &name, &code, &layout, inputs, &outputs, &matrix, &bias))
        return call->failed = true, (Map){0};
    *variant = variant_named(call, name);
    require(call,
            (code == FLOAT64 || code == FLOAT32) && layout >= IN_STRIPS && layout <= BY_INPUT &&
                *inputs > 0 && *inputs < (Size)1 << 34 && outputs > 0 && outputs < 1 << 24,
            "The packed matrix is not valid.");
    if (call->failed) return (Map){0};
    *type = code;
    Size width = round_up(*inputs, PADDING), lanes = (*variant)->vector_bytes / size_of(*type);
    Size count =
        layout == BY_OUTPUT ? round_up(outputs, 2) * width : *inputs * round_up(outputs, lanes);
    Map map = {.layout = layout, .outputs = outputs};
    map.matrix = numbers_of(call, matrix, 0, *type, count);
    map.bias = numbers_of(call, bias, 0, *type, round_up(outputs, PADDING));
    return map;
}

static Block output_of(Call *call, PyObject *array, Type type, Size rows, Size columns) {
    Block out = block_of(call, array, PyBUF_WRITABLE);
    require(call,
            out.type == type && out.rows == rows && out.columns == columns &&
                out.column_stride == size_of(type),
            "The output must have the map's type, contiguous rows, and one for each input row.");
    return out;
}

#define RUN(call, status, expression)                                                              \
    if (!(call).failed) {                                                                          \
        PyThreadState *state = PyEval_SaveThread();                                                \
        status = (expression);                                                                     \
        PyEval_RestoreThread(state);                                                               \
    }

static PyObject *finish(Call *call, Status status) {
    while (call->count > 0) PyBuffer_Release(&call->held[--call->count]);
    require(call, status != BAD_INDEX, "The sparse rows have an index that is out of range.");
    if (call->failed) return NULL;
    return status == NO_MEMORY ? PyErr_NoMemory() : PyLong_FromLong(status);
}

static PyObject *moments(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *values, *steps, *statistics, *product;
    int precision, ranges, exponents;
    unsigned long long seed;
    if (!PyArg_ParseTuple(arguments, "sOO!ippKOO", &name, &values, &PyTuple_Type, &steps,
                          &precision, &ranges, &exponents, &seed, &statistics, &product))
        return NULL;
    Call call = {0};
    const Variant *variant = variant_named(&call, name);
    require(&call, precision >= IN_FLOAT64 && precision <= EXACTLY, "There is no such precision.");
    Moments job = {.precision = precision, .ranges = ranges, .exponents = exponents, .seed = seed};
    job.values = block_of(&call, values, 0);
    Size width = round_up(job.values.columns, PADDING);
    job.preprocess = preprocess_of(&call, steps, &job.values);
    job.statistics = numbers_of(&call, statistics, PyBUF_WRITABLE, FLOAT64, STATISTICS * width);
    require(&call, product != Py_None || precision == IN_FLOAT64, "Sums alone are in float64.");
    if (product != Py_None)
        job.product = numbers_of(&call, product, PyBUF_WRITABLE, FLOAT64, width * width);
    Status status = DONE;
    RUN(call, status, variant->moments(&job))
    return finish(&call, status);
}

/* (map, steps, values, out) writes s. (map, steps, values, product, sums) adds the product. */
static PyObject *multiply(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *parts, *steps, *rows, *result, *totals = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!OO|O", &PyTuple_Type, &parts, &PyTuple_Type, &steps,
                          &rows, &result, &totals))
        return NULL;
    Call call = {0};
    const Variant *variant = NULL;
    Type type = FLOAT64;
    Size inputs = 0;
    Map map = map_of(&call, parts, &variant, &type, &inputs);
    if (call.failed) return finish(&call, DONE);
    const char *mismatch = "The block must have a column for each row of the matrix.";
    Size padded = round_up(map.outputs, PADDING);
    double *sums = totals ? numbers_of(&call, totals, PyBUF_WRITABLE, FLOAT64, padded) : NULL;
    Status status = DONE;
    if (map.layout == BY_INPUT) {
        SparseBlock values = sparse_block_of(&call, rows);
        require(&call, values.columns == inputs, mismatch);
        Size count = inputs * round_up(map.outputs, variant->vector_bytes / size_of(type));
        void *product = totals ? numbers_of(&call, result, PyBUF_WRITABLE, type, count) : NULL;
        Block out = totals ? (Block){0} : output_of(&call, result, type, values.rows, map.outputs);
        RUN(call, status, variant->sparse[type](&values, &map, &out, product, sums))
        return finish(&call, status);
    }
    Block values = block_of(&call, rows, 0);
    require(&call, values.columns == inputs, mismatch);
    map.preprocess = preprocess_of(&call, steps, &values);
    if (totals) {
        Size count = round_up(map.outputs, 8) * round_up(inputs, PADDING);
        double *product = numbers_of(&call, result, PyBUF_WRITABLE, FLOAT64, count);
        RUN(call, status, variant->normal_product[type](&values, &map, product, sums))
    } else {
        Block out = output_of(&call, result, type, values.rows, map.outputs);
        RUN(call, status, variant->apply[type](&values, &map, &out))
    }
    return finish(&call, status);
}

static PyObject *list_variants(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyObject *found = PyDict_New();
    for (int i = 0; found && i < n_variants; i++) {
        PyObject *bytes = PyLong_FromSsize_t(variants[i]->vector_bytes);
        if (!bytes || PyDict_SetItemString(found, variants[i]->name, bytes) < 0) Py_CLEAR(found);
        Py_XDECREF(bytes);
    }
    return found;
}

static PyMethodDef methods[] = {
    {"variants", list_variants, METH_NOARGS,
     "The bytes in a vector, for each variant that can run."},
    {"moments", moments, METH_VARARGS, "Sweep a block for its sums and its symmetric product."},
    {"multiply", multiply, METH_VARARGS, "Map a block, or add its normal product."},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernels",
                                        .m_methods = methods};

PyMODINIT_FUNC PyInit__kernels(void) {
    find_variants();
    return PyModuleDef_Init(&definition);
}
