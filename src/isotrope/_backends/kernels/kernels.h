/* What module.c hands to the kernels, once it has checked every size. */
#ifndef ISOTROPE_KERNELS_H
#define ISOTROPE_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t Size;
typedef enum {
    FLOAT64, FLOAT32, FLOAT16, UINT16, INT16, UINT8, INT8, BFLOAT16, INT32, INT64, UNKNOWN
} Type;
typedef enum { IN_FLOAT64, IN_FLOAT32, IN_INT16, EXACTLY } Precision;
typedef enum { DONE, NOT_FINITE, OUT_OF_RANGE, BAD_INDEX, NO_MEMORY } Status;

static inline Size size_of(Type type) {
    return type == FLOAT64 || type == INT64   ? 8
           : type == FLOAT32 || type == INT32 ? 4
           : type == UINT8 || type == INT8    ? 1
                                              : 2;
}
static inline Size least(Size a, Size b) { return a < b ? a : b; }
static inline Size most(Size a, Size b) { return a > b ? a : b; }
static inline Size round_up(Size count, Size unit) { return (count + unit - 1) / unit * unit; }

/* Every vector's number of lanes divides this, so arrays padded to it hold whole vectors. */
enum { PADDING = 16, CACHE_LINE = 64 };

static inline char *cache_line_from(char *start) { return start + -(uintptr_t)start % CACHE_LINE; }

/* Strides are in bytes, of either sign, and nothing need be aligned. */
typedef struct {
    char *cells;
    Type type;
    Size rows, columns, row_stride, column_stride;
} Block;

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
    bool center_rows;
} Preprocess;

/* The rows of `statistics`. ROW_MEANS holds just two numbers: their sum and sum of squares. */
enum {
    SUMS, SQUARES, LOWEST, HIGHEST, LARGEST_STEP, STEPS, EXPONENTS, NONZERO, MISSING, OBSERVED,
    ROW_MEANS, STATISTICS
};

typedef struct {
    Block values;
    Preprocess preprocess;
    Precision precision;
    bool ranges, exponents;
    uint64_t seed;
    double *statistics; /* STATISTICS x padded columns */
    double *product;    /* room for padded x padded; ends as columns x columns */
} Moments;

/* How a matrix is packed. A strip is one vector wide, and all is padded with zeros. */
typedef enum {
    IN_STRIPS, /* strips x inputs x lanes */
    BY_OUTPUT, /* padded outputs x padded inputs, for few outputs */
    BY_INPUT   /* inputs x (strips * lanes), for sparse rows */
} Layout;

/* s = y @ matrix + bias. With a metric, one more output follows: ‖y ∘ metric‖². */
typedef struct {
    const struct Variant *variant;
    Type type;
    Layout layout;
    Size inputs, outputs;
    Preprocess preprocess;
    void *matrix, *bias, *metric;
    float *split_shift; /* padded, rounded to float32; and then what that left out */
    Size *depths; /* after this many inputs, a strip and all before it hold only zeros */
} Map;

/* The steps of quantise.py, for float32 rows that are padded with any values. */
typedef struct {
    float *values;
    Size columns;
    double zero;       /* rows get unit length, or become zeros if no larger than this; or -1 */
    const float *grid; /* the padded starts of integers, and then their steps */
    int bits;
    Block out;
} Encoding;

/* Each pair of functions computes in FLOAT64 and in FLOAT32, and is indexed by that type. */
typedef struct Variant {
    const char *name;
    Size vector_bytes;
    Status (*moments)(const Moments *);
    Status (*encode)(const Encoding *);
    void (*pack[2])(const Block *matrix, const Map *);
    Status (*apply[2])(const Block *, const Map *, const Block *out);
    Status (*normal_product[2])(const Block *, const Map *, double *product);
    Status (*sparse[2])(const SparseBlock *, const Map *, const Block *out, void *product);
} Variant;

#if defined(__x86_64__)
#define HAS_X86
extern const Variant avx2, avx512;
#endif
#if defined(__aarch64__) || defined(EMULATE_NEON)
#define HAS_NEON
extern const Variant neon;
#endif

#endif
