/* s = y @ matrix + bias for dense rows, and Σ w yᵀ s. Included for float32 and float64. */

/* Copy a float64 matrix to the zeros of a map. */
static void NAMED(pack)(const Block *matrix, const Map *map) {
    Size inputs = map->inputs, strips = round_up(map->outputs, LANES) / LANES;
    Size per_input = map->layout == BY_OUTPUT ? 1 : LANES * (map->layout == BY_INPUT ? strips : 1);
    Size per_lane = map->layout == BY_OUTPUT ? round_up(inputs, PADDING) : 1;
    Size per_strip = LANES * (map->layout == IN_STRIPS ? inputs : per_lane);
    for (Size top = 0; top < inputs; top += TALL) {
        for (Size strip = 0; strip < strips; strip++) {
            Size lanes = least(LANES, map->outputs - strip * LANES);
            for (Size input = top; input < least(top + TALL, inputs); input++) {
                const char *from = matrix->cells + input * matrix->row_stride +
                                   strip * LANES * matrix->column_stride;
                Number *to = (Number *)map->matrix + strip * per_strip + input * per_input;
                bool is_used = false;
                if (lanes == LANES && per_lane == 1 && matrix->column_stride == sizeof(double)) {
                    EACH (lane, LANES) to[lane] = ((const LooseDouble *)from)[lane];
                    if (any((Bits)(*(Vector *)to != 0))) map->depths[strip] = input + 1;
                    continue;
                }
                for (Size lane = 0; lane < lanes; lane++, from += matrix->column_stride)
                    is_used |= (to[lane * per_lane] = *(const LooseDouble *)from) != 0;
                if (is_used) map->depths[strip] = input + 1;
            }
        }
    }
    for (Size strip = 1; strip < strips; strip++)
        map->depths[strip] = most(map->depths[strip], map->depths[strip - 1]);
    map->depths[strips - 1] = inputs; /* so that a NaN in any input reaches some output */
}

/* Store up to `count` numbers. What comes back has a bit set if one is not finite. */
INLINE Bits NAMED(store)(char *to, Vector vector, Size count) {
    if (count >= LANES) *(Vector *)to = vector;
    else store_part(to, (Bits)vector, count * sizeof(Number));
    return (Bits)(vector - vector);
}

/* Map `rows` from `row` of the panel by `vectors` strips of the matrix from `strip`, for a run of
 * inputs from `start`. Until the last run, the sums wait in the panel. */
INLINE Bits NAMED(map_tile)(const Panel *panel, const Map *map, const Block *out, Size start,
                            Size row, Size strip, int rows, int vectors, Prefetch *prefetch) {
    Size inputs = map->inputs, left_strip = panel->strip_bytes / sizeof(Number);
    Size remaining = map->depths[strip + vectors - 1] - start;
    if (start > 0 && remaining <= 0) return (Bits){0};
    NAMED(Factors) factors = {
        .left = (const Number *)panel->strips + start / LANES * left_strip + row * LANES,
        .right = (const Number *)map->matrix + (strip * inputs + start) * LANES,
        .left_strip = left_strip,
        .right_strip = inputs * LANES,
        .depth = least(RUN, remaining),
    };
    Vector tile[TILE_ROWS * TILE_VECTORS];
    Size place = strip * round_up(panel->rows, rows) + row * vectors;
    Vector *waiting = (Vector *)panel->waiting + place;
    /* Tall panels serve a matrix far from the core. Each tile fetches some of the next strips. */
    if (panel->rows > TALL)
        for (Size line = row * RUN / panel->rows; line < (row + rows) * RUN / panel->rows; line++)
            EACH (v, vectors)
                __builtin_prefetch((void *)((uintptr_t)factors.right +
                                            ((vectors + v) * inputs + line) * VECTOR_BYTES), 0, 2);
    NAMED(multiply)(tile, factors, false, rows, vectors, prefetch);
    if (start > 0)
        EACH (r, rows)
            EACH (v, vectors) tile[r * vectors + v] += waiting[r * vectors + v];
    Bits faults = {0};
    if (remaining > RUN) {
        EACH (r, rows)
            EACH (v, vectors) waiting[r * vectors + v] = tile[r * vectors + v];
        return faults;
    }
    Size stride = out->row_stride, count = map->outputs - strip * LANES, kept = panel->rows - row;
    char *to = out->cells + row * stride + strip * VECTOR_BYTES;
    const Vector *bias = (const Vector *)map->bias + strip;
    EACH (r, rows)
        EACH (v, vectors)
            if (r < kept)
                faults |= NAMED(store)(to + r * stride + v * VECTOR_BYTES,
                                       tile[r * vectors + v] + bias[v],
                                       v < vectors - 1 ? LANES : count - v * LANES);
    return faults;
}

INLINE double NAMED(sum_of)(Vector vector) {
    Doubles parts = NAMED(widened)(&vector, 0);
    if (sizeof(Number) == 4) parts += NAMED(widened)(&vector, DOUBLES);
    return total(parts);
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
            Number result = NAMED(sum_of)(spilled[r][c]) + ((Number *)map->bias)[output + c];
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

static void NAMED(write_lengths)(const Panel *panel, const Map *map, const Block *out) {
    Size strips = round_up(map->inputs, LANES) / LANES;
    for (Size row = 0; row < panel->rows; row++) {
        Vector sums = {0};
        for (Size strip = 0; strip < strips; strip++) {
            Vector y = ((const Vector *)(panel->strips + strip * panel->strip_bytes))[row];
            y *= ((const Vector *)map->metric)[strip];
            sums += y * y;
        }
        Number length = NAMED(sum_of)(sums);
        memcpy(out->cells + row * out->row_stride + map->outputs * sizeof length, &length,
               sizeof length);
    }
}

/* What comes back has a bit set if an output is not finite. */
static Bits NAMED(map_panel)(const Panel *panel, const Map *map, const Block *out,
                             Prefetch *prefetch) {
    Size strips = round_up(map->outputs, LANES) / LANES;
    Bits faults = {0};
#define TILE(rows, vectors)                                                                        \
    NAMED(map_tile)(panel, map, out, start, row, strip, rows, vectors, prefetch)
    if (map->layout == BY_OUTPUT) {
        for (Size row = 0; row < panel->rows; row += TILE_ROWS)
            for (Size output = 0; output < map->outputs; output += 2)
                faults |= panel->rows == 1
                              ? NAMED(map_pair)(panel, map, out, row, output, 1, prefetch)
                              : NAMED(map_pair)(panel, map, out, row, output, TILE_ROWS, prefetch);
        return faults;
    }
    Size tiled = panel->rows % TILE_ROWS > TILE_ROWS / 4 ? panel->rows
                                                         : panel->rows / TILE_ROWS * TILE_ROWS;
    for (Size start = 0; start < map->inputs; start += RUN) {
        for (Size strip = 0, vectors; strip < strips; strip += vectors) {
            vectors = strips - strip == 4 ? 2 : least(TILE_VECTORS, strips - strip);
            for (Size row = 0; row < tiled; row += TILE_ROWS)
                faults |= vectors == 3   ? TILE(TILE_ROWS, 3)
                          : vectors == 2 ? TILE(TILE_ROWS, 2)
                                         : TILE(TILE_ROWS, 1);
        }
    }
    /* A lone row needs many strips at once to keep the multipliers busy. */
    for (Size row = tiled; row < panel->rows; row++) {
        for (Size strip = 0, vectors; strip < strips; strip += vectors) {
            vectors = strips - strip >= ROW_VECTORS ? ROW_VECTORS : least(4, strips - strip);
            for (Size start = 0; start < map->inputs; start += RUN)
                faults |= vectors == ROW_VECTORS ? TILE(1, ROW_VECTORS)
                          : vectors == 4         ? TILE(1, 4)
                          : vectors == 3         ? TILE(1, 3)
                          : vectors == 2         ? TILE(1, 2)
                                                 : TILE(1, 1);
        }
    }
#undef TILE
    return faults;
}

/* A panel of `rows`. Its waiting sums are followed by as many zeros again if `has_scores`. */
static Panel NAMED(new_panel)(const Block *values, const Map *map, Size rows, bool has_scores) {
    Panel panel = {.values = values, .stop = values->columns, .preprocess = map->preprocess};
    panel.in_float32 = sizeof(Number) == 4, panel.split_shift = map->split_shift;
    Size tall = rows == 1 ? 1 : round_up(rows, TILE_ROWS);
    panel.strip_bytes = rows == 1 ? VECTOR_BYTES : strip_bytes(tall);
    Size bytes = round_up(values->columns, LANES) / LANES * panel.strip_bytes;
    Size score_bytes = tall * round_up(map->outputs, PADDING) * sizeof(Number);
    if (!allocate(&panel, rows, bytes + (1 + has_scores) * score_bytes)) return panel;
    panel.waiting = panel.strips + bytes;
    /* Tiles also read the lanes after the last column, and the rows after the last row. */
    Size unfilled = rows < tall ? bytes : panel.strip_bytes;
    memset(panel.waiting - unfilled, 0, unfilled);
    if (has_scores) memset(panel.waiting + score_bytes, 0, score_bytes);
    return panel;
}

static Status NAMED(apply)(const Block *values, const Map *map, const Block *out) {
    /* A matrix that outgrows the cache is fetched again for each panel, so panels are then tall. */
    Size row_bytes = values->columns * sizeof(Number), matrix_bytes = row_bytes * map->outputs;
    Size height = least(TALL, FIRST_CACHE / row_bytes + 1);
    if (matrix_bytes > 2 * SECOND_CACHE || is_by_column(values))
        height = matrix_bytes > 10 * SECOND_CACHE && map->outputs >= 8 * TALL ? TALLEST : TALL;
    height = least(round_up(height, TILE_ROWS), values->rows);
    Panel panel = NAMED(new_panel)(values, map, height, false);
    if (!panel.strips) return NO_MEMORY;
    Size steps = height < values->rows ? NAMED(map_steps)(&panel, map, height) : 1;
    Bits faults = {0};
    for (; panel.first < values->rows; panel.first += height) {
        begin_panel(&panel, height, steps);
        lay_out(&panel);
        Block part = *out;
        part.cells += panel.first * out->row_stride;
        faults |= NAMED(map_panel)(&panel, map, &part, &panel.prefetch);
        if (map->metric) NAMED(write_lengths)(&panel, map, &part);
    }
    free(panel.memory);
    return any(faults) ? NOT_FINITE : DONE;
}

/* Add Σ w sᵀ y to `product`, padded both ways. The map has no bias. */
static Status NAMED(normal_product)(const Block *values, const Map *map, double *product) {
    Size width = round_up(values->columns, PADDING), outputs = round_up(map->outputs, PADDING);
    Size strips = round_up(values->columns, LANES) / LANES, row_bytes = width * sizeof(Number);
    Size height = is_by_column(values) ? TALL : most(GROUP, SECOND_CACHE / 2 / row_bytes);
    height = least(round_up(least(TALL, height), TILE_ROWS), most(2, values->rows));
    Panel panel = NAMED(new_panel)(values, map, height, true);
    if (!panel.strips) return NO_MEMORY;
    Number *s = (Number *)panel.waiting + round_up(height, TILE_ROWS) * outputs;
    Block scores = {.cells = (char *)s, .row_stride = outputs * sizeof(Number)};
    Size strip = panel.strip_bytes / sizeof(Number);
    Size tiles = round_up(strips, TILE_VECTORS) / TILE_VECTORS *
                 (round_up(map->outputs, TILE_ROWS) / TILE_ROWS);
    Size steps = NAMED(map_steps)(&panel, map, height) + tiles * height;
    Bits faults = {0};
    for (; panel.first < values->rows; panel.first += height) {
        begin_panel(&panel, height, steps);
        lay_out(&panel);
        faults |= NAMED(map_panel)(&panel, map, &scores, &panel.prefetch);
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
    return any(faults) ? NOT_FINITE : DONE;
}
