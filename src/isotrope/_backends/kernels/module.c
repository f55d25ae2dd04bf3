/* The kernels' interface to Python: it checks every buffer, and calls them without the GIL.
 * compiled.py is its only caller, and says what the arguments mean. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdlib.h>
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
    /* Not __builtin_cpu_supports, which finds nothing in a library that Zig has linked. */
    unsigned a, b, c = 0, d, b7 = 0, c7 = 0, saved = 0;
    __get_cpuid(1, &a, &b, &c, &d);
    __get_cpuid_count(7, 0, &a, &b7, &c7, &d);
    /* The registers that the operating system saves when it switches threads. */
    if (c & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    const unsigned ymm = 0x06, zmm = 0xE0, basic = bit_AVX | bit_FMA | bit_F16C;
    const unsigned wide = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    bool has_avx2 = (saved & ymm) == ymm && (c & basic) == basic && (b7 & bit_AVX2);
    if (has_avx2 && (saved & zmm) == zmm && (b7 & wide) == wide && (c7 & bit_AVX512VNNI))
        variants[n_variants++] = &avx512;
    if (has_avx2) variants[n_variants++] = &avx2;
#endif
#ifdef HAS_NEON
    variants[n_variants++] = &neon;
#endif
}

/* The buffers of one call. After a failure, each function here does nothing. */
typedef struct {
    Py_buffer held[6];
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
    /* A long double is a double on Windows and Apple silicon, but keeps its own letter. */
    if (*format == 'g' && view->itemsize == 8) return FLOAT64;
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
    Type type = view ? type_of(view) : UNKNOWN;
    require(call, type <= BFLOAT16 && view->ndim == 2,
            "A block must be a matrix of floats or of 8- or 16-bit integers.");
    if (call->failed) return (Block){0};
    Block block = {view->buf, type, view->shape[0], view->shape[1], view->strides[0],
                   view->shape[1] == 1 ? view->itemsize : view->strides[1]};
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

/* The same for float64 that is only read. None gives NULL. */
static const double *doubles_of(Call *call, PyObject *array, Size count) {
    return array == Py_None ? NULL : numbers_of(call, array, 0, FLOAT64, count);
}

/* Copy numbers to padded zeros of this type, and return those. NULL stays NULL. */
static void *copied(void *to, Type type, const double *from, Size count) {
    for (Size i = 0; from && i < count; i++) {
        if (type == FLOAT32) ((float *)to)[i] = from[i];
        else ((double *)to)[i] = from[i];
    }
    return from ? to : NULL;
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

static Block output_of(Call *call, PyObject *array, Type type, Size rows, Size columns) {
    Block out = block_of(call, array, PyBUF_WRITABLE);
    require(call,
            out.type == type && out.rows == rows && out.columns == columns &&
                out.column_stride == size_of(type),
            "The output must have the right type, contiguous rows, and one for each input row.");
    return out;
}

#define RUN(call, status, expression)                                                              \
    if (!(call).failed) {                                                                          \
        PyThreadState *state = PyEval_SaveThread();                                                \
        status = (expression);                                                                     \
        PyEval_RestoreThread(state);                                                               \
    }

/* Return whether all was finite, or None where the numbers are out of range. */
static PyObject *finish(Call *call, Status status) {
    while (call->count > 0) PyBuffer_Release(&call->held[--call->count]);
    require(call, status != BAD_INDEX, "The sparse rows have an index that is out of range.");
    if (call->failed) return NULL;
    if (status == NO_MEMORY) return PyErr_NoMemory();
    return Py_NewRef(status == DONE ? Py_True : status == NOT_FINITE ? Py_False : Py_None);
}

static PyObject *moments(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *values, *shift, *fill, *weights, *statistics, *product;
    int center_rows, precision, ranges, exponents;
    unsigned long long seed;
    if (!PyArg_ParseTuple(arguments, "sOOOOpippKOO", &name, &values, &shift, &fill, &weights,
                          &center_rows, &precision, &ranges, &exponents, &seed, &statistics,
                          &product))
        return NULL;
    Call call = {0};
    const Variant *variant = variant_named(&call, name);
    require(&call, precision >= IN_FLOAT64 && precision <= EXACTLY, "There is no such precision.");
    Moments job = {.precision = precision, .ranges = ranges, .exponents = exponents, .seed = seed};
    job.values = block_of(&call, values, 0);
    Size columns = job.values.columns, width = round_up(columns, PADDING);
    const double *shifts = doubles_of(&call, shift, columns);
    const double *fills = doubles_of(&call, fill, columns);
    const double *row_weights = doubles_of(&call, weights, job.values.rows);
    job.statistics = numbers_of(&call, statistics, PyBUF_WRITABLE, FLOAT64, STATISTICS * width);
    require(&call, product != Py_None || precision == IN_FLOAT64, "Sums alone are in float64.");
    if (product != Py_None)
        job.product = numbers_of(&call, product, PyBUF_WRITABLE, FLOAT64, width * width);
    double *padded = call.failed ? NULL : calloc(2 * width, sizeof(double));
    if (!padded) return finish(&call, NO_MEMORY);
    copied(padded, FLOAT64, shifts, columns);
    fills = copied(padded + width, FLOAT64, fills, columns);
    job.preprocess = (Preprocess){padded, fills, row_weights, center_rows};
    Status status = DONE;
    RUN(call, status, variant->moments(&job))
    free(padded);
    return finish(&call, status);
}

static void free_map(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, "Map")); }

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *array, *terms[4];
    int is_float32, layout, center_rows;
    if (!PyArg_ParseTuple(arguments, "spiOOOOOp", &name, &is_float32, &layout, &array, terms,
                          terms + 1, terms + 2, terms + 3, &center_rows))
        return NULL;
    Call call = {0};
    const Variant *variant = variant_named(&call, name);
    Block matrix = block_of(&call, array, 0);
    require(&call, matrix.type == FLOAT64 && layout >= IN_STRIPS && layout <= BY_INPUT,
            "Packing needs a matrix of float64, and a known layout.");
    Size inputs = matrix.rows, outputs = matrix.columns;
    const double *bias = doubles_of(&call, terms[0], outputs);
    const double *shift = doubles_of(&call, terms[1], inputs);
    const double *fill = doubles_of(&call, terms[2], inputs);
    const double *metric = doubles_of(&call, terms[3], inputs);
    if (call.failed) return finish(&call, DONE);

    Type type = is_float32 ? FLOAT32 : FLOAT64;
    Size width = round_up(inputs, PADDING), height = round_up(outputs, PADDING);
    Size lanes = variant->vector_bytes / size_of(type);
    Size padded = round_up(outputs, layout == BY_OUTPUT ? 2 : lanes);
    Size bytes = (4 * width + 2 * height) * sizeof(double) + width * padded * size_of(type);
    Map *map = calloc(sizeof(Map) + CACHE_LINE + bytes, 1);
    if (!map) return finish(&call, NO_MEMORY);
    double *room = (double *)cache_line_from((char *)(map + 1));
    *map = (Map){variant, type, layout, inputs, outputs, .preprocess.center_rows = center_rows};
    copied(map->bias = room + 4 * width, type, bias, outputs);
    map->preprocess.shift = room, copied(room, FLOAT64, shift, inputs);
    map->preprocess.fill = copied(room + width, FLOAT64, fill, inputs);
    map->metric = copied(room + 2 * width, type, metric, inputs);
    map->depths = (Size *)(room + 4 * width + height), map->matrix = room + 4 * width + 2 * height;
    float *split = map->split_shift = (float *)(room + 3 * width);
    for (Size i = 0; i < inputs; i++) split[i] = room[i], split[width + i] = room[i] - split[i];
    variant->pack[type](&matrix, map);
    while (call.count > 0) PyBuffer_Release(&call.held[--call.count]);
    PyObject *capsule = PyCapsule_New(map, "Map", free_map);
    if (!capsule) free(map);
    return capsule;
}

/* (map, values, out) writes s, and (map, values, product, weights) adds the normal product. */
static PyObject *multiply(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *rows, *result, *weights = NULL;
    if (!PyArg_UnpackTuple(arguments, "multiply", 3, 4, &capsule, &rows, &result, &weights))
        return NULL;
    const Map *packed = PyCapsule_GetPointer(capsule, "Map");
    if (!packed) return NULL;
    Map map = *packed;
    Call call;
    call.count = 0, call.failed = false; /* zeroing its buffers would slow the map of one row */
    bool is_sparse = map.layout == BY_INPUT;
    SparseBlock sparse = is_sparse ? sparse_block_of(&call, rows) : (SparseBlock){0};
    Block values = {.rows = sparse.rows, .columns = sparse.columns}, out = {0};
    if (!is_sparse) values = block_of(&call, rows, 0);
    require(&call, values.columns == map.inputs,
            "The block must have a column for each row of the matrix.");
    void *product = NULL;
    if (weights) {
        Size lanes = map.variant->vector_bytes / size_of(map.type);
        Size count = is_sparse ? (map.inputs + 1) * round_up(map.outputs, lanes)
                               : round_up(map.outputs, 8) * round_up(map.inputs, PADDING);
        product = numbers_of(&call, result, PyBUF_WRITABLE, is_sparse ? map.type : FLOAT64, count);
        map.preprocess.weights = doubles_of(&call, weights, values.rows);
    } else {
        out = output_of(&call, result, map.type, values.rows, map.outputs + (map.metric != NULL));
    }
    Status status = DONE;
    RUN(call, status,
        is_sparse ? map.variant->sparse[map.type](&sparse, &map, &out, product)
        : product ? map.variant->normal_product[map.type](&values, &map, product)
                  : map.variant->apply[map.type](&values, &map, &out))
    return finish(&call, status);
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *values, *grid, *out;
    Py_ssize_t rows;
    Encoding job;
    if (!PyArg_ParseTuple(arguments, "sOnndiOO", &name, &values, &rows, &job.columns, &job.zero,
                          &job.bits, &grid, &out))
        return NULL;
    Call call = {0};
    const Variant *variant = variant_named(&call, name);
    int bits = job.bits;
    require(&call, bits == 32 || bits == 16 || bits == 8 || bits == 4 || bits == 1,
            "There is no such type of output.");
    Type type = bits == 32 ? FLOAT32 : bits == 16 ? FLOAT16 : bits == 8 ? INT8 : UINT8;
    job.out = output_of(&call, out, type, rows, (job.columns * least(bits, 8) + 7) / 8);
    Size width = round_up(job.columns, PADDING);
    job.values = numbers_of(&call, values, PyBUF_WRITABLE, FLOAT32, rows * width);
    job.grid = numbers_of(&call, grid, 0, FLOAT32, 2 * width);
    Status status = DONE;
    RUN(call, status, variant->encode(&job))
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
    {"pack", pack, METH_VARARGS, "Lay out an affine map for many calls."},
    {"encode", encode, METH_VARARGS, "Normalise and quantise outputs."},
    {"multiply", multiply, METH_VARARGS, "Map a block, or add its normal product."},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernels",
                                        .m_methods = methods};

PyMODINIT_FUNC PyInit__kernels(void) {
    find_variants();
    return PyModuleDef_Init(&definition);
}
