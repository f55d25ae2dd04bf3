/* The kernels' interface to Python: it checks every buffer, and calls them without the GIL.
 * compiled.py is its only caller, and says what the arguments mean. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* The variants that this processor can run, best first, and then NULL. */
static const Variant *variants[4];

static void find_variants(void) {
    const Variant **next = variants;
#ifdef __x86_64__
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
        *next++ = &avx512;
    if (has_avx2) *next++ = &avx2;
#endif
#if defined(__aarch64__) || defined(EMULATE_NEON)
    *next++ = &neon;
#endif
    *next = NULL;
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
    const Variant **found = variants;
    while (*found && strcmp((*found)->name, name)) found++;
    require(call, *found, "This processor cannot run those kernels.");
    return *found;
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

/* Hold an array until the call ends. Unless it is a matrix, it counts as one column. */
static Block hold(Call *call, PyObject *array, int flags) {
    Py_buffer *view = &call->held[call->count];
    call->failed = call->failed || PyObject_GetBuffer(array, view, flags | PyBUF_RECORDS_RO) < 0;
    if (call->failed) return (Block){.type = UNKNOWN};
    call->count++;
    if (view->ndim != 2)
        return (Block){view->buf, type_of(view), .rows = view->len / most(1, view->itemsize), 1};
    return (Block){view->buf, type_of(view), view->shape[0], view->shape[1], view->strides[0],
                   view->shape[1] == 1 ? view->itemsize : view->strides[1]};
}

static Block block_of(Call *call, PyObject *array) {
    Block block = hold(call, array, 0);
    require(call, block.type <= BFLOAT16 && call->held[call->count - 1].ndim == 2,
            "A block must be a matrix of floats or of 8- or 16-bit integers.");
    require(call, block.rows > 0 && block.columns > 0 && block.columns < 1 << 28,
            "A block must have rows, and from 1 to 2^28 columns.");
    return call->failed ? (Block){0} : block;
}

/* The start of an aligned, contiguous array of exactly `count` numbers. */
static void *numbers_of(Call *call, PyObject *array, int flags, Type type, Size count) {
    Block block = hold(call, array, flags | PyBUF_C_CONTIGUOUS);
    require(call,
            block.type == type && block.rows * block.columns == count &&
                (uintptr_t)block.cells % SIZE_OF[type] == 0,
            "An array does not have the type or the size that the block needs.");
    return call->failed ? NULL : block.cells;
}

/* The same for float64 that is only read. None gives NULL. */
static const double *doubles_of(Call *call, PyObject *array, Size count) {
    return array == Py_None ? NULL : numbers_of(call, array, 0, FLOAT64, count);
}

/* The same for sums, which are cleared here: pages from calloc would each fault twice. */
static void *zeros_of(Call *call, PyObject *array, Type type, Size count) {
    void *numbers = numbers_of(call, array, PyBUF_WRITABLE, type, count);
    return numbers ? memset(numbers, 0, count * SIZE_OF[type]) : NULL;
}

static void put(void *numbers, Type type, Size index, double value) {
    if (type == FLOAT32) ((float *)numbers)[index] = value;
    else ((double *)numbers)[index] = value;
}

/* Copy an array of float64 to padded zeros of this type, and return those. None gives NULL. */
static void *copy_of(Call *call, PyObject *array, Size count, void *to, Type type) {
    const double *from = doubles_of(call, array, count);
    for (Size i = 0; from && i < count; i++) put(to, type, i, from[i]);
    return from ? to : NULL;
}

static SparseBlock sparse_block_of(Call *call, PyObject *tuple) {
    PyObject *arrays[3] = {0};
    Py_ssize_t columns = 0;
    call->failed |= !PyArg_ParseTuple(tuple, "OOOn", arrays, arrays + 1, arrays + 2, &columns);
    Block data = hold(call, arrays[0], PyBUF_C_CONTIGUOUS);
    Block indices = hold(call, arrays[1], PyBUF_C_CONTIGUOUS);
    Block starts = hold(call, arrays[2], PyBUF_C_CONTIGUOUS);
    Type index = indices.type;
    require(call, data.type <= FLOAT32 && starts.type == index && index >= INT32 && index <= INT64,
            "Sparse rows must hold float32 or float64, with indices of one type.");
    require(call, data.columns * indices.columns * starts.columns == 1,
            "The parts of sparse rows must be vectors.");
    return (SparseBlock){data.cells, indices.cells,   starts.cells, data.type,
                         index,      starts.rows - 1, columns,      least(data.rows, indices.rows)};
}

/* Release the buffers, and return whether all results were in range. */
static PyObject *finish(Call *call, Status status) {
    while (call->count > 0) PyBuffer_Release(&call->held[--call->count]);
    require(call, status != BAD_INDEX, "The sparse rows have an index that is out of range.");
    if (call->failed) return NULL;
    return status == NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == DONE);
}

#define RUN_AND_RETURN(call, kernel)                                                               \
    PyThreadState *state = PyEval_SaveThread();                                                    \
    Status status = call.failed ? DONE : kernel;                                                   \
    PyEval_RestoreThread(state);                                                                   \
    return finish(&call, status)

static PyObject *moments(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *values, *shift, *fill, *weights, *statistics, *product;
    Moments job = {0};
    if (!PyArg_ParseTuple(arguments, "sOOOOpippKOO", &name, &values, &shift, &fill, &weights,
                          &job.preprocess.center_rows, &job.precision, &job.ranges, &job.exponents,
                          &job.seed, &statistics, &product))
        return NULL;
    Call call = {0};
    const Variant *variant = variant_named(&call, name);
    require(&call, job.precision >= IN_FLOAT64 && job.precision <= EXACTLY,
            "There is no such precision.");
    require(&call, product != Py_None || job.precision == IN_FLOAT64, "Sums alone are in float64.");
    job.values = block_of(&call, values);
    Size columns = job.values.columns, width = round_up(columns, PADDING);
    job.preprocess.weights = doubles_of(&call, weights, job.values.rows);
    if (product != Py_None) job.product = zeros_of(&call, product, FLOAT64, width * width);
    job.statistics = zeros_of(&call, statistics, FLOAT64, STATISTICS * width);
    if (call.failed) return finish(&call, DONE);
    job.preprocess.shift = job.statistics + SHIFT * width;
    copy_of(&call, shift, columns, job.statistics + SHIFT * width, FLOAT64);
    job.preprocess.fill = copy_of(&call, fill, columns, job.statistics + FILL * width, FLOAT64);
    RUN_AND_RETURN(call, variant->moments(&job));
}

static void pack_matrix(Map *map, const Block *matrix) {
    Size width = round_up(map->inputs, PADDING), bandwidth = 0;
    for (Size first = 0; first < map->outputs; first += map->strip_width) {
        for (Size input = 0; input < map->inputs; input++) {
            for (Size lane = 0; lane < least(map->strip_width, map->outputs - first); lane++) {
                double value;
                memcpy(&value, cell_at(matrix, input, first + lane), sizeof value);
                put(map->matrix, map->type, first * width + input * map->strip_width + lane, value);
                if (value != 0) bandwidth = most(bandwidth, input - first - lane);
            }
        }
    }
    /* So that a NaN in any input reaches some output. */
    map->bandwidth = most(bandwidth, map->inputs - map->outputs);
}

static void free_map(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, "Map")); }

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *array, *bias, *shift, *fill, *metric;
    int is_float32, is_sparse, center_rows;
    if (!PyArg_ParseTuple(arguments, "sppOOOOOp", &name, &is_float32, &is_sparse, &array, &bias,
                          &shift, &fill, &metric, &center_rows))
        return NULL;
    Call call = {0};
    const Variant *variant = variant_named(&call, name);
    Block matrix = block_of(&call, array);
    require(&call, matrix.type == FLOAT64, "Packing needs a matrix of float64.");
    if (call.failed) return finish(&call, DONE);

    Type type = is_float32 ? FLOAT32 : FLOAT64;
    Size d = matrix.rows, k = matrix.columns, lanes = variant->vector_bytes / SIZE_OF[type];
    /* Dot products waste no lanes, but end with a sum across the lanes. */
    bool is_few = !is_sparse && round_up(k, 2) * (1.3 * d + 12 * lanes) < d * round_up(k, lanes);
    Size width = round_up(d, PADDING), padded = round_up(k, is_few ? 2 : lanes);
    Size n_terms = 4 * width + round_up(k, PADDING);
    Map *map = calloc(sizeof(Map) + CACHE_LINE + 8 * n_terms + width * padded * SIZE_OF[type], 1);
    if (!map) return finish(&call, NO_MEMORY);
    double *terms = cache_line_from(map + 1);
    *map = (Map){variant, type, is_sparse, d, k, is_sparse ? padded : is_few ? 1 : lanes,
                 .matrix = terms + n_terms, .bias = terms + 4 * width};
    float *split = (float *)(terms + 3 * width);
    map->preprocess = (Preprocess){terms, .center_rows = center_rows, .split_shift = split};
    map->preprocess.fill = copy_of(&call, fill, d, terms + width, FLOAT64);
    map->metric = copy_of(&call, metric, d, terms + 2 * width, type);
    copy_of(&call, shift, d, terms, FLOAT64);
    for (Size i = 0; i < d; i++) split[i] = terms[i], split[width + i] = terms[i] - split[i];
    copy_of(&call, bias, k, map->bias, type);
    pack_matrix(map, &matrix);
    Py_XDECREF(finish(&call, DONE));
    PyObject *capsule = call.failed ? NULL : PyCapsule_New(map, "Map", free_map);
    if (!capsule) free(map);
    return capsule;
}

/* (map, values, out) writes s, and (map, values, product, weights) writes the normal product. */
static PyObject *multiply(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *rows, *result, *weights = NULL;
    if (!PyArg_UnpackTuple(arguments, "multiply", 3, 4, &capsule, &rows, &result, &weights))
        return NULL;
    const Map *packed = PyCapsule_GetPointer(capsule, "Map");
    if (!packed) return NULL;
    Map map = *packed;
    Call call;
    call.count = 0, call.failed = false; /* zeroing its buffers would slow the map of one row */
    SparseBlock sparse = map.is_sparse ? sparse_block_of(&call, rows) : (SparseBlock){0};
    Block values = {.rows = sparse.rows, .columns = sparse.columns}, out = {0};
    if (!map.is_sparse) values = block_of(&call, rows);
    require(&call, values.columns == map.inputs,
            "The block must have a column for each row of the matrix.");
    void *product = NULL;
    if (weights) {
        Size count = map.is_sparse ? (map.inputs + 1) * map.strip_width
                                   : round_up(map.outputs, 8) * round_up(map.inputs, PADDING);
        product = zeros_of(&call, result, map.is_sparse ? map.type : FLOAT64, count);
        map.preprocess.weights = doubles_of(&call, weights, values.rows);
    } else {
        out = hold(&call, result, PyBUF_WRITABLE);
        require(&call,
                out.type == map.type && out.column_stride == SIZE_OF[map.type] &&
                    out.rows == values.rows && out.columns == map.outputs + (map.metric != NULL),
                "The output must have the right type and shape, and contiguous rows.");
    }
    const Variant *variant = map.variant;
    RUN_AND_RETURN(call, (map.is_sparse ? variant->sparse[map.type](&sparse, &map, &out, product)
                                        : variant->dense[map.type](&values, &map, &out, product)));
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *values, *grid, *out;
    Encoding job;
    if (!PyArg_ParseTuple(arguments, "sOnndiOO", &name, &values, &job.rows, &job.columns, &job.zero,
                          &job.bits, &grid, &out))
        return NULL;
    Call call = {0};
    const Variant *variant = variant_named(&call, name);
    int bits = job.bits;
    require(&call, bits == 32 || bits == 16 || bits == 8 || bits == 4 || bits == 1,
            "There is no such type of output.");
    Type type = bits == 32 ? FLOAT32 : bits == 16 ? FLOAT16 : bits == 8 ? INT8 : UINT8;
    Size width = round_up(job.columns, PADDING), codes = (job.columns * least(bits, 8) + 7) / 8;
    job.out = numbers_of(&call, out, PyBUF_WRITABLE, type, job.rows * codes);
    job.values = numbers_of(&call, values, PyBUF_WRITABLE, FLOAT32, job.rows * width);
    job.grid = numbers_of(&call, grid, 0, FLOAT32, 2 * width);
    RUN_AND_RETURN(call, variant->encode(&job));
}

static PyObject *list_variants(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyObject *found = PyDict_New();
    for (const Variant **variant = variants; found && *variant; variant++) {
        PyObject *bytes = PyLong_FromSsize_t((*variant)->vector_bytes);
        if (!bytes || PyDict_SetItemString(found, (*variant)->name, bytes) < 0) Py_CLEAR(found);
        Py_XDECREF(bytes);
    }
    return found;
}

static PyMethodDef methods[] = {
    {"variants", list_variants, METH_NOARGS, "The bytes in a vector of each variant that can run."},
    {"moments", moments, METH_VARARGS, "Sweep a block for its sums and its symmetric product."},
    {"pack", pack, METH_VARARGS, "Lay out an affine map for many calls."},
    {"encode", encode, METH_VARARGS, "Normalise and quantise outputs."},
    {"multiply", multiply, METH_VARARGS, "Map a block, or find its normal product."},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernels",
                                        .m_methods = methods};

PyMODINIT_FUNC PyInit__kernels(void) {
    find_variants();
    return PyModuleDef_Init(&definition);
}
