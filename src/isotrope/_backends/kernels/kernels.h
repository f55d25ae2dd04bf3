/* What module.c hands to the kernels, once it has checked every size. */
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef ptrdiff_t Size;
typedef enum {
    FLOAT64, FLOAT32, FLOAT16, UINT16, INT16, UINT8, INT8, BFLOAT16, INT32, INT64, UNKNOWN
} Type;
typedef enum { IN_FLOAT64, IN_FLOAT32, IN_INT16, EXACTLY } Precision;
typedef enum { DONE, OUT_OF_RANGE, BAD_INDEX, NO_MEMORY } Status; /* NaN is out of range too */

static const Size SIZE_OF[] = {8, 4, 2, 2, 2, 1, 1, 2, 4, 8, 1}; /* for each Type */

static inline Size least(Size a, Size b) { return a < b ? a : b; }
static inline Size most(Size a, Size b) { return a > b ? a : b; }
static inline Size round_up(Size count, Size unit) { return (count + unit - 1) / unit * unit; }

/* Every vector's number of lanes divides this, so arrays padded to it hold whole vectors. */
enum { PADDING = 16, CACHE_LINE = 64 };

static inline void *cache_line_from(void *at) { return (char *)at + -(uintptr_t)at % CACHE_LINE; }

/* Strides are in bytes, of either sign, and nothing need be aligned. */
typedef struct {
    char *cells;
    Type type;
    Size rows, columns, row_stride, column_stride;
} Block;

static inline char *cell_at(const Block *block, Size row, Size column) {
    return block->cells + row * block->row_stride + column * block->column_stride;
}

typedef struct {
    const char *data, *indices, *starts;
    Type type, index_type;
    Size rows, columns, stored;
} SparseBlock;

/* Rows x become y = x - shift, with NaN in x replaced by `fill`, less the mean of y if
 * `center_rows`. A row counts by its weight, and one of weight 0 is not looked at. */
typedef struct {
    const double *shift, *fill; /* padded; `fill` may be NULL, and skips the cell where it is NaN */
    const double *weights;      /* or NULL */
    int center_rows;
    const float *split_shift; /* for a Map: padded, rounded to float32; then what that left out */
} Preprocess;

/* The rows of `statistics`: the results that compiled.py describes, and then working room.
 * ROW_MEANS holds just two numbers: their sum and sum of squares. */
enum {
    SUMS, SQUARES, LOWEST, HIGHEST, OBSERVED, LARGEST_STEP, STEPS, EXPONENTS, NONZERO, MISSING,
    ROW_MEANS, SHIFT, FILL, PANEL_SQUARES, PANEL_STEPS, STATISTICS
};

typedef struct {
    Block values;
    Preprocess preprocess;
    int precision, ranges, exponents;
    unsigned long long seed;
    double *statistics; /* STATISTICS x padded columns */
    double *product;    /* padded x padded zeros, or NULL; ends as columns x columns */
} Moments;

/* s = y @ matrix + bias. With a metric, one more output follows: ‖y ∘ metric‖².
 * The matrix is strips x padded inputs x `strip_width`, with zeros as padding. A strip holds a
 * vector of outputs; or one output, if they are few; or all of them, for sparse rows. */
typedef struct {
    const struct Variant *variant;
    Type type;
    bool is_sparse;
    Size inputs, outputs, strip_width;
    Size bandwidth; /* further than this below its diagonal, the matrix holds only zeros */
    Preprocess preprocess;
    void *matrix, *bias, *metric;
} Map;

/* The steps of quantise.py, for float32 rows that are padded with any values. */
typedef struct {
    float *values;
    Size rows, columns;
    double zero;       /* rows get unit length, or become zeros if no larger than this; or -1 */
    const float *grid; /* the padded starts of integers, and then their steps */
    int bits;
    char *out; /* contiguous */
} Encoding;

/* Each pair of functions computes in FLOAT64 and in FLOAT32, and is indexed by that type. */
typedef struct Variant {
    const char *name;
    Size vector_bytes;
    Status (*moments)(const Moments *);
    Status (*encode)(const Encoding *);
    Status (*dense[2])(const Block *, const Map *, const Block *out, double *product);
    Status (*sparse[2])(const SparseBlock *, const Map *, const Block *out, void *product);
} Variant;

extern const Variant avx2, avx512, neon;
