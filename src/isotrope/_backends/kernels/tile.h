/* Products of strips, a tile at a time, with the sums in registers. Included for each Number. */

typedef Number Vector VECTOR(VECTOR_BYTES);

typedef struct {
    const Number *left, *right;
    Size left_strip, left_step, right_strip; /* in Numbers */
    Size depth;
    const double *left_steps, *right_steps; /* what each column of integers is scaled by */
} NAMED(Factors);

/* tile[r][v] = Σₜ left(t, r) right(t, strip v). The sum runs down the rows of the left strips
 * for a product yᵀy, and along their columns for y @ matrix. */
INLINE void NAMED(multiply)(Vector *tile, NAMED(Factors) factors, Panel *panel, bool down, int rows,
                            int vectors) {
    Vector sums[TILE_ROWS * TILE_VECTORS];
    Prefetch prefetch = panel->prefetch;
    EACH (r, rows)
        EACH (v, vectors) sums[r * vectors + v] = (Vector){0};
    for (size_t t = 0; t < (size_t)factors.depth; t++) {
        const Number *left = factors.left + (down ? t * factors.left_step
                                                  : t / LANES * factors.left_strip + t % LANES);
        Vector right[ROW_VECTORS];
        EACH (v, vectors)
            right[v] = *(const Vector *)(factors.right + v * factors.right_strip + t * LANES);
        prefetch_step(&prefetch);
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
    panel->prefetch.address = prefetch.address;
}

/* A vector's numbers from `lane` on, as float64. */
INLINE Doubles NAMED(widened)(const void *vector, Size lane) {
    const Number *from = (const Number *)vector + lane;
    return _Generic(*from,
        int32_t: widen_16(*(const FewInts *)from),
        float: widen_32(*(const FewFloats *)from),
        double: *(const Doubles *)from);
}

INLINE void NAMED(add_tile_of)(double *out, NAMED(Factors) factors, Panel *panel, int rows,
                               int vectors) {
    Vector tile[TILE_ROWS * TILE_VECTORS];
    Size width = round_up(panel->values.columns, PADDING);
    NAMED(multiply)(tile, factors, panel, true, rows, vectors);
    for (int r = 0; r < rows; r++) {
        UNROLLED for (int c = 0; c < vectors * LANES; c += DOUBLES) {
            Doubles part = NAMED(widened)(tile + r * vectors, c);
            if (_Generic((Number)0, int32_t: true, default: false))
                part *= factors.left_steps[r] * *(const Doubles *)(factors.right_steps + c);
            *(Doubles *)(out + r * width + c) += part;
        }
    }
}

/* Add a tile of leftᵀ right to `out`, whose rows have the panel's columns and their padding. */
static void NAMED(add_tile)(double *out, const NAMED(Factors) *factors, Panel *panel, Size rows,
                            Size strips) {
    Size vectors = least(strips, TILE_VECTORS);
    if (rows > TILE_ROWS / 2) UP_TO_3(vectors, NAMED(add_tile_of), out, *factors, panel, TILE_ROWS);
    else UP_TO_3(vectors, NAMED(add_tile_of), out, *factors, panel, TILE_ROWS / 2);
}

/* Add the lower triangle of a panel's yᵀy to `product`. */
static void NAMED(add_triangle)(double *product, Panel *panel, Size depth) {
    Size columns = panel->values.columns, width = round_up(columns, PADDING);
    Size strip = panel->strip_bytes / sizeof(Number), strips = round_up(columns, LANES) / LANES;
    const Number *first = (const Number *)panel->strips;
    const double *steps = panel->statistics + PANEL_STEPS * width;
    /* A band of strips stays in the second cache while all the others pass by. */
    Size band = TILE_VECTORS * most(1, SECOND_CACHE / (TILE_VECTORS * panel->strip_bytes));
    for (Size start = 0; start < strips; start += band) {
        for (Size row = start * LANES / TILE_ROWS * TILE_ROWS; row < columns; row += TILE_ROWS) {
            Size rows = least(TILE_ROWS, columns - row);
            Size stop = least(start + band, (row + rows - 1) / LANES + 1);
            for (Size v = start; v < stop; v += TILE_VECTORS) {
                const Number *left = first + row / LANES * strip + row % LANES;
                NAMED(Factors) factors = {left,  first + v * strip, strip, LANES, strip,
                                          depth, steps + row,       steps + v * LANES};
                NAMED(add_tile)(product + row * width + v * LANES, &factors, panel, rows, stop - v);
            }
        }
    }
}
