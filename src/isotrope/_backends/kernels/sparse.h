/* s = values @ matrix + bias for rows in CSR form, and Σ w valuesᵀ s while each row is at hand.
 * Included for float32 and float64. */

/* Negative numbers come back as huge ones, so that one comparison checks both ends. */
INLINE size_t NAMED(index_at)(const char *indices, Type type, size_t place) {
    if (type == INT32) return ((const LooseInt *)indices)[place];
    return ((const LooseLong *)indices)[place];
}

INLINE Vector NAMED(copies_at)(const SparseBlock *values, size_t place) {
    Number number = values->type == FLOAT32 ? (Number)((const LooseFloat *)values->data)[place]
                                            : (Number)((const LooseDouble *)values->data)[place];
    return number - (Vector){0};
}

/* A column's float32 sum moves to float64 after FIRST_SUM terms, which few columns reach, and
 * then after every SHORT_SUM. Where the terms are alike, as in one-hot data, their rounding errors
 * have one sign, and grow with the length of the sum. Both are powers of two. */
enum { NAMED(FIRST_SUM) = 1024, NAMED(SHORT_SUM) = 64 };

INLINE void NAMED(add_widened)(double *to, Vector vector) {
    UNROLLED for (int lane = 0; lane < LANES; lane += DOUBLES)
        *(Doubles *)(to + lane) += NAMED(widened)(&vector, lane);
}

/* All the rows, for `vectors` strips of the outputs from `strip`. */
INLINE Status NAMED(sparse_strips)(SparseBlock values, const Map *map, const Block *out,
                                   double *totals, Vector *product, uint16_t *terms, Size strip,
                                   int vectors) {
    enum { AHEAD = 12 };
    size_t strips = round_up(map->outputs, LANES) / LANES, columns = map->inputs;
    const Vector *matrix = (const Vector *)map->matrix + strip;
    Bits faults = {0};
    for (Size row = 0; row < values.rows; row++) {
        size_t start = NAMED(index_at)(values.starts, values.index_type, row);
        size_t stop = NAMED(index_at)(values.starts, values.index_type, row + 1);
        if (start > stop || stop > (size_t)values.stored) return BAD_INDEX;
        Vector s[ROW_VECTORS] = {0};
        for (size_t place = start; place < stop; place++) {
            size_t column = NAMED(index_at)(values.indices, values.index_type, place);
            if (column >= columns) return BAD_INDEX;
            size_t next = NAMED(index_at)(values.indices, values.index_type,
                                          least(place + AHEAD, values.stored - 1));
            Vector x = NAMED(copies_at)(&values, place);
            EACH (v, vectors) {
                s[v] = NAMED(add_product)(s[v], x, matrix[column * strips + v]);
                if (v * VECTOR_BYTES % CACHE_LINE) continue;
                __builtin_prefetch(
                    (void *)((uintptr_t)matrix + (next * strips + v) * VECTOR_BYTES));
                if (product) __builtin_prefetch(product + column * strips + strip + v, 1);
            }
        }
        EACH (v, vectors) s[v] += ((const Vector *)map->bias)[strip + v];
        if (!product) {
            char *to = out->cells + row * out->row_stride + strip * VECTOR_BYTES;
            EACH (v, vectors)
                faults |=
                    NAMED(store)(to + v * VECTOR_BYTES, s[v], map->outputs - (strip + v) * LANES);
            continue;
        }
        EACH (v, vectors) {
            if (map->preprocess.weights) s[v] *= (Number)map->preprocess.weights[row];
            faults |= (Bits)(s[v] - s[v]);
            NAMED(add_widened)(totals + (columns * strips + strip + v) * LANES, s[v]);
        }
        for (size_t place = start; place < stop; place++) {
            size_t column = NAMED(index_at)(values.indices, values.index_type, place);
            if (column >= columns) return BAD_INDEX;
            Vector x = NAMED(copies_at)(&values, place), *to = product + column * strips + strip;
            EACH (v, vectors) to[v] = NAMED(add_product)(to[v], x, s[v]);
            if (sizeof(Number) == 8) continue;
            if (__builtin_expect((++terms[column] & ~NAMED(SHORT_SUM)) != NAMED(FIRST_SUM), 1))
                continue;
            if (terms[column] == NAMED(FIRST_SUM))
                memset(totals + column * strips * LANES, 0, strips * LANES * sizeof(double));
            terms[column] = NAMED(FIRST_SUM); /* which also marks the column as moved */
            EACH (v, vectors) {
                NAMED(add_widened)(totals + (column * strips + strip + v) * LANES, to[v]);
                to[v] = (Vector){0};
            }
        }
    }
    return any(faults) ? OUT_OF_RANGE : DONE;
}

/* Write s to `out`, or else Σ w valuesᵀ s to zeros in `product`, and Σ w s to one more row. */
static Status NAMED(sparse)(const SparseBlock *values, const Map *map, const Block *out,
                            void *product) {
    Size width = map->strip_width, rows = map->inputs + 1;
    double *totals = product;
    uint16_t *terms = NULL;
    if (product && sizeof(Number) == 4) {
        /* Only the pages of frequent columns are ever touched. */
        if (!(terms = malloc(2 * rows + CACHE_LINE + rows * width * sizeof(double))))
            return NO_MEMORY;
        memset(terms, 0, 2 * rows);
        totals = cache_line_from(terms + rows);
        memset(totals + map->inputs * width, 0, width * sizeof(double));
        terms[map->inputs] = NAMED(FIRST_SUM);
    }
    Status worst = DONE;
    /* With the usual types as constants, the loops do not ask for them at every entry. */
    SparseBlock usual = *values;
    usual.index_type = INT32, usual.type = sizeof(Number) == 4 ? FLOAT32 : FLOAT64;
    bool is_usual = values->index_type == usual.index_type && values->type == usual.type;
#define STRIPS(values)                                                                             \
    UP_TO_4_OR_8(vectors, NAMED(sparse_strips), values, map, out, totals, product, terms, strip)
    for (Size strip = 0, strips = width / LANES, vectors; strip < strips; strip += vectors) {
        vectors = strips - strip >= ROW_VECTORS ? ROW_VECTORS : least(4, strips - strip);
        worst = most(worst, is_usual ? STRIPS(usual) : STRIPS(*values));
    }
    for (Size row = 0; terms && row < rows; row++) {
        if (terms[row] < NAMED(FIRST_SUM)) continue;
        for (Size i = row * width; i < (row + 1) * width; i++) ((Number *)product)[i] += totals[i];
    }
    free(terms);
    return worst;
}
