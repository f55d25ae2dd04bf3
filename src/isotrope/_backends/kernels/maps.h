/* s = (values - shift) @ matrix + bias for dense rows, and (values - shift)ᵀ s.
 * Included for float32 and float64. */

/* Store up to `count` numbers. What comes back has a bit set if one is not finite. */
INLINE Bits NAMED(store)(char *to, Vector vector, Size count) {
    if (count >= LANES) *(Vector *)to = vector;
    else store_part(to, (Bits)vector, count * sizeof(Number));
    return (Bits)(vector - vector);
}

INLINE Status NAMED(status_of)(Bits faults) {
    for (int lane = 0; lane < FLOATS; lane++)
        if (faults[lane]) return NOT_FINITE;
    return DONE;
}

/* Map `rows` from `row` of the panel by `vectors` strips of the matrix from `strip`. */
INLINE Bits NAMED(map_tile)(const Panel *panel, const Map *map, const Block *out, Size row,
                            Size strip, int rows, int vectors, Prefetch *prefetch) {
    enum { RUN = 256 }; /* short sums round less */
    Size inputs = panel->stop, left_strip = panel->strip_bytes / sizeof(Number);
    Vector tile[TILE_ROWS * TILE_VECTORS], earlier[TILE_ROWS * TILE_VECTORS];
    for (Size start = 0;; start += RUN) {
        NAMED(Factors) factors = {
            .left = (const Number *)panel->strips + start / LANES * left_strip + row * LANES,
            .right = (const Number *)map->matrix + (strip * inputs + start) * LANES,
            .left_strip = left_strip,
            .right_strip = inputs * LANES,
            .depth = least(RUN, inputs - start),
        };
        NAMED(multiply)(tile, factors, false, rows, vectors, prefetch);
        if (start > 0)
            for (int i = 0; i < rows * vectors; i++) tile[i] += earlier[i];
        if (start + RUN >= inputs) break;
        for (int i = 0; i < rows * vectors; i++) earlier[i] = tile[i];
    }
    Bits faults = {0};
    Size stride = out->row_stride, count = map->outputs - strip * LANES;
    Size kept = least(rows, panel->rows - row);
    char *to = out->cells + row * stride + strip * VECTOR_BYTES;
    const Vector *bias = (const Vector *)map->bias + strip;
    for (Size r = 0; r < kept; r++)
        EACH (v, vectors)
            faults |= NAMED(store)(to + r * stride + v * VECTOR_BYTES,
                                   tile[r * vectors + v] + bias[v], count - v * LANES);
    return faults;
}

/* Two outputs would leave most lanes empty, so they are dot products along the rows. */
INLINE Bits NAMED(map_pair)(const Panel *panel, const Map *map, const Block *out, Size row,
                            Size output, int rows, Prefetch *prefetch) {
    Size width = round_up(panel->stop, PADDING), strips = round_up(panel->stop, LANES) / LANES;
    const Number *weights = (const Number *)map->matrix + output * width;
    Vector sums[TILE_ROWS][2] = {0}, spilled[TILE_ROWS][2];
    uintptr_t address = prefetch->address, pace = prefetch->pace;
    for (Size strip = 0; strip < strips; strip++) {
        const Vector *y = (const Vector *)(panel->strips + strip * panel->strip_bytes) + row;
        Vector first = ((const Vector *)weights)[strip];
        Vector second = ((const Vector *)(weights + width))[strip];
        UNROLLED for (int r = 0; r < rows; r++, address += pace) {
            __builtin_prefetch((const void *)address, 0, 2);
            sums[r][0] = NAMED(add_product)(sums[r][0], y[r], first);
            sums[r][1] = NAMED(add_product)(sums[r][1], y[r], second);
        }
    }
    prefetch->address = address;
    EACH (r, rows) spilled[r][0] = sums[r][0], spilled[r][1] = sums[r][1];
    Bits faults = {0};
    for (Size r = 0; r < least(rows, panel->rows - row); r++) {
        for (Size c = 0; c < least(2, map->outputs - output); c++) {
            Doubles parts = NAMED(widened)(&spilled[r][c], 0);
            if (sizeof(Number) == 4) parts += NAMED(widened)(&spilled[r][c], DOUBLES);
            Number result = total(parts) + ((const Number *)map->bias)[output + c];
            memcpy(out->cells + (row + r) * out->row_stride + (output + c) * sizeof result, &result,
                   sizeof result);
            faults |= !isfinite(result);
        }
    }
    return faults;
}

/* How many times mapping a panel will prefetch. */
static Size NAMED(map_steps)(const Panel *panel, const Map *map, Size rows) {
    Size group = TILE_VECTORS * LANES;
    if (map->layout == BY_OUTPUT)
        return (map->outputs + 1) / 2 * rows * (round_up(panel->stop, LANES) / LANES);
    return round_up(map->outputs, group) / group * (rows / TILE_ROWS) * panel->stop;
}

static Status NAMED(map_panel)(const Panel *panel, const Map *map, const Block *out,
                               Prefetch *prefetch) {
    Size strips = round_up(map->outputs, LANES) / LANES;
    Bits faults = {0};
#define TILE(rows, vectors) NAMED(map_tile)(panel, map, out, row, strip, rows, vectors, prefetch)
    if (map->layout == BY_OUTPUT) {
        for (Size row = 0; row < panel->rows; row += TILE_ROWS)
            for (Size output = 0; output < map->outputs; output += 2)
                faults |= panel->rows == 1
                              ? NAMED(map_pair)(panel, map, out, row, output, 1, prefetch)
                              : NAMED(map_pair)(panel, map, out, row, output, TILE_ROWS, prefetch);
    } else if (panel->rows <= TILE_ROWS / 4) {
        /* A lone row needs many strips at once to keep the multipliers busy. */
        for (Size row = 0; row < panel->rows; row++) {
            Size strip = 0;
            for (; strip + ROW_VECTORS <= strips; strip += ROW_VECTORS)
                faults |= TILE(1, ROW_VECTORS);
            for (; strip + 4 <= strips; strip += 4) faults |= TILE(1, 4);
            for (; strip + 2 <= strips; strip += 2) faults |= TILE(1, 2);
            for (; strip < strips; strip++) faults |= TILE(1, 1);
        }
    } else {
        for (Size strip = 0, vectors; strip < strips; strip += vectors) {
            vectors = strips - strip == 4 ? 2 : least(TILE_VECTORS, strips - strip);
            for (Size row = 0; row < panel->rows; row += TILE_ROWS)
                faults |= vectors == 3   ? TILE(TILE_ROWS, 3)
                          : vectors == 2 ? TILE(TILE_ROWS, 2)
                                         : TILE(TILE_ROWS, 1);
        }
    }
#undef TILE
    return NAMED(status_of)(faults);
}

/* A panel of `rows`, with `extra` bytes after its strips. All start as zeros. */
static Panel NAMED(new_panel)(const Block *values, const Map *map, Size rows, Size extra) {
    Panel panel = {.values = values, .stop = values->columns, .preprocess = map->preprocess};
    panel.in_float32 = sizeof(Number) == 4;
    panel.strip_bytes = rows == 1 ? VECTOR_BYTES : strip_bytes(round_up(rows, TILE_ROWS));
    Size bytes = round_up(values->columns, LANES) / LANES * panel.strip_bytes + extra;
    if (allocate(&panel, rows, bytes)) memset(panel.strips, 0, bytes);
    return panel;
}

static Status NAMED(apply)(const Block *values, const Map *map, const Block *out) {
    /* A matrix that outgrows the cache is fetched again for each panel, so panels are then tall. */
    Size row_bytes = values->columns * sizeof(Number);
    bool tall = row_bytes * map->outputs > 2 * SECOND_CACHE || is_by_column(values);
    Size height = tall ? TALL : least(TALL, FIRST_CACHE / row_bytes + 1);
    height = least(round_up(height, TILE_ROWS), values->rows);
    Panel panel = NAMED(new_panel)(values, map, height, 0);
    if (!panel.strips) return NO_MEMORY;
    Size steps = NAMED(map_steps)(&panel, map, height);
    Status status = DONE;
    for (; panel.first < values->rows; panel.first += height) {
        begin_panel(&panel, height, steps);
        lay_out(&panel);
        Block part = *out;
        part.cells += panel.first * out->row_stride;
        if (NAMED(map_panel)(&panel, map, &part, &panel.prefetch) != DONE) status = NOT_FINITE;
    }
    free(panel.memory);
    return status;
}

/* Add sᵀ (values - shift) to `product`, padded both ways, and the sums of s to `sums`. */
static Status NAMED(normal_product)(const Block *values, const Map *map, double *product,
                                    double *sums) {
    Size width = round_up(values->columns, PADDING), outputs = round_up(map->outputs, PADDING);
    Size strips = round_up(values->columns, LANES) / LANES, row_bytes = width * sizeof(Number);
    Size height = is_by_column(values) ? TALL : most(GROUP, SECOND_CACHE / 2 / row_bytes);
    height = round_up(least(least(TALL, height), values->rows), TILE_ROWS);
    Panel panel = NAMED(new_panel)(values, map, height, height * outputs * sizeof(Number));
    if (!panel.strips) return NO_MEMORY;
    Number *s = (Number *)(panel.strips + strips * panel.strip_bytes);
    Block scores = {.cells = (char *)s, .row_stride = outputs * sizeof(Number)};
    Size strip = panel.strip_bytes / sizeof(Number);
    Size tiles = round_up(strips, TILE_VECTORS) / TILE_VECTORS *
                 (round_up(map->outputs, TILE_ROWS) / TILE_ROWS);
    Size steps = NAMED(map_steps)(&panel, map, height) + tiles * height;
    Status status = DONE;
    for (; panel.first < values->rows; panel.first += height) {
        begin_panel(&panel, height, steps);
        lay_out(&panel);
        if (NAMED(map_panel)(&panel, map, &scores, &panel.prefetch) != DONE) status = NOT_FINITE;
        for (Size c = 0; c < map->outputs; c += DOUBLES) {
            Doubles sum = {0};
            for (Size row = 0; row < panel.rows; row++) sum += NAMED(widened)(s + row * outputs, c);
            *(Doubles *)(sums + c) += sum;
        }
        for (Size v = 0; v < strips; v += TILE_VECTORS) {
            for (Size c = 0; c < map->outputs; c += TILE_ROWS) {
                const Number *y = (const Number *)panel.strips + v * strip;
                NAMED(Factors) factors = {s + c, y, LANES, outputs, strip, panel.rows};
                NAMED(add_tile)(product + c * width + v * LANES, width, &factors, map->outputs - c,
                                strips - v, NULL, NULL, false, &panel.prefetch);
            }
        }
    }
    free(panel.memory);
    return status;
}
