/* Products of strips, a tile at a time, with the sums in registers. Included for each Number. */

typedef struct {
    const Number *left, *right;
    Size left_strip, left_step, right_strip; /* in Numbers */
    Size depth;
} NAMED(Factors);

/* tile[r][v] = Σₜ left(t, r) right(t, strip v). The sum runs down the rows of the left strips
 * for a product yᵀy, and along their columns for y @ matrix. */
INLINE void NAMED(multiply)(Vector *tile, NAMED(Factors) factors, bool down, int rows, int vectors,
                            Prefetch *prefetch) {
    Vector sums[TILE_ROWS * TILE_VECTORS];
    uintptr_t address = prefetch->address, pace = prefetch->pace;
    EACH (r, rows)
        EACH (v, vectors) sums[r * vectors + v] = (Vector){0};
    for (size_t t = 0; t < (size_t)factors.depth; t++, address += pace) {
        const Number *left = factors.left + (down ? t * factors.left_step
                                                  : t / LANES * factors.left_strip + t % LANES);
        Vector right[ROW_VECTORS];
        EACH (v, vectors)
            right[v] = *(const Vector *)(factors.right + v * factors.right_strip + t * LANES);
        __builtin_prefetch((const void *)address, 0, 2);
        EACH (r, rows) {
            /* Subtracting zeros copies the number into every lane, and costs nothing. */
            Vector copies =
                left[down ? r / LANES * factors.left_strip + r % LANES : r * LANES] - (Vector){0};
            EACH (v, vectors)
                sums[r * vectors + v] = NAMED(add_product)(sums[r * vectors + v], copies, right[v]);
        }
    }
    EACH (r, rows)
        EACH (v, vectors) tile[r * vectors + v] = sums[r * vectors + v];
    prefetch->address = address;
}

/* A vector's numbers from `lane` on, as float64. */
INLINE Doubles NAMED(widened)(const void *vector, Size lane) {
    const Number *from = (const Number *)vector + lane;
    return _Generic(*from,
        int32_t: widen_16(*(const FewInts *)from),
        float: widen_32(*(const FewFloats *)from),
        double: *(const Doubles *)from);
}

/* Add a tile of leftᵀ right to `out`, or start it if `fresh`. Integers are scaled by the steps. */
INLINE void NAMED(add_tile_of)(double *out, Size width, NAMED(Factors) factors, int rows,
                               int vectors, const double *row_steps, const double *column_steps,
                               bool fresh, Prefetch *prefetch) {
    Vector tile[TILE_ROWS * TILE_VECTORS];
    if (width > 256)
        for (int r = 0; r < rows; r++)
            UNROLLED for (int c = 0; c < vectors * LANES; c += CACHE_LINE / 8)
                __builtin_prefetch(out + r * width + c, 1, 2);
    NAMED(multiply)(tile, factors, true, rows, vectors, prefetch);
    for (int r = 0; r < rows; r++) {
        UNROLLED for (int c = 0; c < vectors * LANES; c += DOUBLES) {
            Doubles *to = (Doubles *)(out + r * width + c);
            Doubles part = NAMED(widened)(tile + r * vectors, c);
            if (_Generic((Number)0, int32_t: true, default: false))
                part *= row_steps[r] * *(const Doubles *)(column_steps + c);
            if (!fresh) part += *to;
            *to = part;
        }
    }
}

static void NAMED(add_tile)(double *out, Size width, const NAMED(Factors) *factors, Size rows,
                            Size vectors, const double *row_steps, const double *column_steps,
                            bool fresh, Prefetch *prefetch) {
#define SHAPE(rows, vectors)                                                                       \
    NAMED(add_tile_of)(out, width, *factors, rows, vectors, row_steps, column_steps, fresh,        \
                       prefetch)
    bool full = rows > TILE_ROWS / 2;
    if (vectors == 1) full ? SHAPE(TILE_ROWS, 1) : SHAPE(TILE_ROWS / 2, 1);
    else if (vectors == 2) full ? SHAPE(TILE_ROWS, 2) : SHAPE(TILE_ROWS / 2, 2);
    else full ? SHAPE(TILE_ROWS, 3) : SHAPE(TILE_ROWS / 2, 3);
#undef SHAPE
}

/* Add the lower triangle of a panel's yᵀy to `product`, whose rows are padded. */
static void NAMED(add_triangle)(double *product, Panel *panel, Size depth, const double *steps) {
    Size columns = panel->values->columns, width = round_up(columns, PADDING);
    Size strip = panel->strip_bytes / sizeof(Number), strips = round_up(columns, LANES) / LANES;
    const Number *first = (const Number *)panel->strips;
    /* A band of strips stays in the second cache while all the others pass by. */
    Size band = TILE_VECTORS * most(1, SECOND_CACHE / (TILE_VECTORS * panel->strip_bytes));
    for (Size start = 0; start < strips; start += band) {
        for (Size row = start * LANES / TILE_ROWS * TILE_ROWS; row < columns; row += TILE_ROWS) {
            Size rows = least(TILE_ROWS, columns - row);
            Size stop = least(start + band, (row + rows - 1) / LANES + 1);
            for (Size v = start; v < stop; v += TILE_VECTORS) {
                const Number *left = first + row / LANES * strip + row % LANES;
                NAMED(Factors) factors = {left, first + v * strip, strip, LANES, strip, depth};
                NAMED(add_tile)(product + row * width + v * LANES, width, &factors, rows, stop - v,
                                steps + row, steps + v * LANES, panel->first == 0,
                                &panel->prefetch);
            }
        }
    }
}
