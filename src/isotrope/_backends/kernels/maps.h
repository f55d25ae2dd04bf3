/* s = y @ matrix + bias for dense rows, and Σ w yᵀ s. Included for float32 and float64. */

/* Store up to `count` numbers. What comes back has a bit set if one is not finite. */
INLINE Bits NAMED(store)(char *to, Vector vector, Size count) {
    if (count >= LANES) *(Vector *)to = vector;
    else store_part(to, (Bits)vector, count * sizeof(Number));
    return (Bits)(vector - vector);
}

/* Map `rows` from `row` of the panel by `vectors` strips of the matrix from `strip`, for a run of
 * inputs from `start`. Until the last run, the sums are kept `waiting`. */
INLINE Bits NAMED(map_tile)(Panel *panel, const Map *map, const Block *out, Vector *waiting,
                            Size start, Size row, Size strip, int rows, int vectors) {
    Size width = round_up(map->inputs, PADDING), left_strip = panel->strip_bytes / sizeof(Number);
    Size remaining = least(map->inputs, (strip + vectors) * LANES + map->bandwidth) - start;
    Bits faults = {0};
    if (remaining <= 0) return faults;
    NAMED(Factors) factors = {
        .left = (const Number *)panel->strips + start / LANES * left_strip + row * LANES,
        .right = (const Number *)map->matrix + (strip * width + start) * LANES,
        .left_strip = left_strip,
        .right_strip = width * LANES,
        .depth = least(RUN, remaining),
    };
    Vector tile[TILE_ROWS * TILE_VECTORS];
    NAMED(multiply)(tile, factors, panel, false, rows, vectors);
    waiting += strip * round_up(panel->rows, rows) + row * vectors;
    if (start > 0)
        EACH (r, rows)
            EACH (v, vectors) tile[r * vectors + v] += waiting[r * vectors + v];
    if (remaining > RUN) {
        EACH (r, rows)
            EACH (v, vectors) waiting[r * vectors + v] = tile[r * vectors + v];
        return faults;
    }
    const Vector *bias = (const Vector *)map->bias + strip;
    Size stride = out->row_stride, count = map->outputs - strip * LANES, kept = panel->rows - row;
    char *to = out->cells + row * stride + strip * VECTOR_BYTES;
    EACH (r, rows)
        EACH (v, vectors)
            if (r < kept)
                faults |= NAMED(store)(to + r * stride + v * VECTOR_BYTES,
                                       tile[r * vectors + v] + bias[v],
                                       v < vectors - 1 ? LANES : count - v * LANES);
    return faults;
}

/* What comes back has a bit set if an output is not finite. */
APART Bits NAMED(map_tiles)(Panel *panel, const Map *map, const Block *out, Vector *waiting) {
    Size strips = round_up(map->outputs, LANES) / LANES, last = panel->rows % TILE_ROWS;
    Size tiled = last > TILE_ROWS / 4 ? panel->rows : panel->rows - last;
    Bits faults = {0};
#define TILE(...) NAMED(map_tile)(panel, map, out, waiting, start, row, strip, __VA_ARGS__)
    for (Size start = 0; start < map->inputs; start += RUN) {
        for (Size strip = 0, vectors; strip < strips; strip += vectors) {
            vectors = strips - strip == 4 ? 2 : least(TILE_VECTORS, strips - strip);
            for (Size row = 0; row < tiled; row += TILE_ROWS)
                faults |= UP_TO_3(vectors, TILE, TILE_ROWS);
        }
    }
    /* A lone row needs many strips at once to keep the multipliers busy. */
    for (Size row = tiled; row < panel->rows; row++) {
        for (Size strip = 0, vectors; strip < strips; strip += vectors) {
            vectors = strips - strip >= ROW_VECTORS ? ROW_VECTORS : least(4, strips - strip);
            for (Size start = 0; start < map->inputs; start += RUN)
                faults |= UP_TO_4_OR_8(vectors, TILE, 1);
        }
    }
    return faults;
}

INLINE double NAMED(sum_of)(Vector vector) {
    Doubles parts = NAMED(widened)(&vector, 0);
    if (sizeof(Number) == 4) parts += NAMED(widened)(&vector, DOUBLES);
    return total(parts);
}

/* Two outputs would leave most lanes empty, so they are dot products along the rows. */
INLINE Bits NAMED(map_pair)(Panel *panel, const Map *map, const Block *out, Size row, Size output,
                            int rows) {
    Size width = round_up(map->inputs, PADDING) / LANES;
    const Vector *weights = (const Vector *)map->matrix + output * width;
    Vector sums[TILE_ROWS][2] = {0}, spilled[TILE_ROWS][2];
    Prefetch prefetch = panel->prefetch;
    for (Size strip = 0; strip * LANES < map->inputs; strip++) {
        const Vector *y = (const Vector *)(panel->strips + strip * panel->strip_bytes) + row;
        Vector pair[2] = {weights[strip], weights[width + strip]};
        EACH (r, rows) {
            prefetch_step(&prefetch);
            EACH (c, 2) sums[r][c] = NAMED(add_product)(sums[r][c], y[r], pair[c]);
        }
    }
    panel->prefetch.address = prefetch.address;
    EACH (r, rows) spilled[r][0] = sums[r][0], spilled[r][1] = sums[r][1];
    Bits faults = {0};
    for (Size r = 0; r < least(rows, panel->rows - row); r++) {
        for (Size c = 0; c < least(2, map->outputs - output); c++) {
            Number result = NAMED(sum_of)(spilled[r][c]) + ((Number *)map->bias)[output + c];
            memcpy(cell_at(out, row + r, output + c), &result, sizeof result);
            faults |= !isfinite(result);
        }
    }
    return faults;
}

APART Bits NAMED(map_pairs)(Panel *panel, const Map *map, const Block *out) {
    Bits faults = {0};
#define PAIR(rows) NAMED(map_pair)(panel, map, out, row, output, rows)
    for (Size row = 0; row < panel->rows; row += TILE_ROWS)
        for (Size output = 0; output < map->outputs; output += 2)
            faults |= panel->rows == 1 ? PAIR(1) : panel->rows <= 4 ? PAIR(4) : PAIR(TILE_ROWS);
    return faults;
}

static void NAMED(write_lengths)(const Panel *panel, const Map *map, const Block *out) {
    for (Size row = 0; row < panel->rows; row++) {
        Vector sums = {0};
        for (Size strip = 0; strip * LANES < map->inputs; strip++) {
            Vector y = ((const Vector *)(panel->strips + strip * panel->strip_bytes))[row];
            y *= ((const Vector *)map->metric)[strip];
            sums += y * y;
        }
        Number length = NAMED(sum_of)(sums);
        memcpy(cell_at(out, row, map->outputs), &length, sizeof length);
    }
}

/* Add the panel's sᵀ y to `product`, which is padded both ways. */
static void NAMED(add_normal_product)(Panel *panel, const Block *s, double *product) {
    Size width = round_up(panel->values.columns, PADDING), step = s->row_stride / sizeof(Number);
    Size strips = round_up(panel->values.columns, LANES) / LANES;
    Size strip = panel->strip_bytes / sizeof(Number);
    NAMED(Factors) factors = {.left_strip = LANES, step, strip, panel->rows};
    for (Size v = 0; v < strips; v += TILE_VECTORS) {
        factors.right = (const Number *)panel->strips + v * strip;
        for (Size c = 0; c < s->columns; c += TILE_ROWS) {
            factors.left = (const Number *)s->cells + c;
            double *to = product + c * width + v * LANES;
            NAMED(add_tile)(to, &factors, panel, s->columns - c, strips - v);
        }
    }
}

/* The rows in a panel: whole tiles, which fit in the cache that serves the job best. */
static Size NAMED(height_for)(const Block *values, const Map *map, bool has_product) {
    Size row_bytes = map->inputs * sizeof(Number), matrix_bytes = row_bytes * map->outputs;
    Size height = least(TALLEST, FIRST_CACHE / row_bytes + 1);
    if (values->rows == 1) return 1;
    if (has_product) height = least(TALL, most(8, SECOND_CACHE / 2 / row_bytes));
    /* A matrix that outgrows the cache is fetched again for each panel, so panels are then tall. */
    else if (matrix_bytes > 10 * SECOND_CACHE && map->outputs >= 8 * TALL) height = TALLEST;
    else if (matrix_bytes > 2 * SECOND_CACHE) height = TALL;
    if (is_by_column(values)) height = most(height, TALL);
    /* Dot products wait for memory, and prefetching keeps up better with half a tile. */
    if (map->strip_width == 1 && height > 2 && height < 8) return 4;
    return round_up(least(height, values->rows), TILE_ROWS);
}

/* Write s to `out`, or else add Σ w sᵀ y to `product`, for a map without a bias. */
static Status NAMED(dense)(const Block *values, const Map *map, const Block *out, double *product) {
    Size height = NAMED(height_for)(values, map, product), d = map->inputs, k = map->outputs;
    Panel panel = {*values, map->preprocess, .in_float32 = sizeof(Number) == 4, .height = height};
    Size stride = round_up(k, PADDING) * sizeof(Number), across = TILE_VECTORS * LANES;
    char *waiting = allocate(&panel, height, (product ? 2 : 1) * height * stride);
    if (!waiting) return NO_MEMORY;
    Block s = {waiting + height * stride, map->type, height, k, stride, sizeof(Number)};
    Size steps = round_up(k, across) / across * d / TILE_ROWS;
    if (map->strip_width == 1) steps = (k + 1) / 2 * round_up(d, LANES) / LANES;
    if (product) steps += round_up(k, TILE_ROWS) / TILE_ROWS * d / across;
    Bits faults = {0};
    while (next_panel(&panel, steps)) {
        lay_out(&panel, 0, d);
        if (!product) s = *out, s.cells = cell_at(out, panel.first, 0);
        if (map->strip_width == 1) faults |= NAMED(map_pairs)(&panel, map, &s);
        else faults |= NAMED(map_tiles)(&panel, map, &s, (Vector *)waiting);
        if (product) NAMED(add_normal_product)(&panel, &s, product);
        else if (map->metric) NAMED(write_lengths)(&panel, map, &s);
    }
    free(panel.memory);
    return any(faults) ? OUT_OF_RANGE : DONE;
}
