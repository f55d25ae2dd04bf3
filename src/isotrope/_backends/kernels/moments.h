/* The sums, the ranges and the product yᵀy of shifted rows y, in one sweep.
 *
 * Floats are summed over one short panel, and then added to float64. For int16, each column of a
 * panel is scaled to a norm below √2³¹, so by Cauchy–Schwarz no sum can overflow int32.
 */

enum { INTEGER_ROWS = 512, STAGED_COLUMNS = 128 };
/* Rounding adds less than 1 to a value, and so less than √INTEGER_ROWS to a norm. */
static const double LARGEST_NORM = 46300, LARGEST_VALUE = 32700;
/* Sums of squares for which float32 neither overflows nor loses digits to underflow. */
static const double MOST_SQUARES = 1e36, LEAST_MEAN_SQUARE = 1e-30, LEAST_STEP = 1e-30;

/* The dither is a hash of a counter, so no row waits for the one before. */
INLINE Bits scrambled(Bits bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}

/* Choose the step of each column of a strip. The scales turn values into 65,536ths of a step. */
static Floats choose_steps(const Floats *y, Size pairs, const double *squares, double *steps) {
    Floats peaks[2] = {0};
    for (Size pair = 0; pair < pairs; pair++)
        EACH (i, 2) peaks[i] = higher_32(peaks[i], (Floats)((Ints)y[2 * pair + i] & INT32_MAX));
    Floats peak_of_both = higher_32(peaks[0], peaks[1]);
    FewFloats scales[2];
    for (int lane = 0; lane < FLOATS; lane += DOUBLES) {
        Doubles norm = root(*(const Doubles *)(squares + lane));
        Doubles peak = widened_32(&peak_of_both, lane);
        Doubles step = higher(norm / LARGEST_NORM, peak / LARGEST_VALUE);
        scales[lane / DOUBLES] = to_floats(65536 / higher(step, LEAST_STEP - (Doubles){0}));
        step = 65536 / widen_32(scales[lane / DOUBLES]);
        *(Longs *)(steps + lane) = (Longs)step & (norm > 0);
    }
    return *(Floats *)scales;
}

/* Round a strip to int16, two rows to a lane: up with the probability of the fraction. */
static void round_strip(Bits *to, const Floats *y, Size pairs, Floats scales, Bits counters) {
    for (Size pair = 0; pair < pairs; pair++, counters += 0x9e3779b9u) {
        Bits dither = scrambled(counters);
        Bits even = whole_part(y[2 * pair] * scales) + (dither & 0xffff);
        Bits odd = whole_part(y[2 * pair + 1] * scales) + (dither >> 16);
        to[pair] = even >> 16 | (odd & 0xffff0000u);
    }
}

static void pair_strip(Bits *to, const Floats *y, Size pairs) {
    for (Size pair = 0; pair < pairs; pair++)
        to[pair] = (whole_part(y[2 * pair]) & 0xffff) | whole_part(y[2 * pair + 1]) << 16;
}

/* Turn the staged float32 columns into strips of `integers`, and note their steps. */
static void to_integers(const Moments *job, const Panel *staged, const Panel *integers,
                        double *steps, Bits *keys) {
    Size pairs = (staged->rows + 1) / 2;
    for (Size column = staged->start; column < staged->stop; column += FLOATS) {
        Floats *y =
            (Floats *)(staged->strips + (column - staged->start) / FLOATS * staged->strip_bytes);
        Bits *to = (Bits *)(integers->strips + column / FLOATS * integers->strip_bytes);
        if (staged->rows % 2) y[staged->rows] = (Floats){0};
        if (staged->stop - column <= DOUBLES)
            for (Size row = 0; row < staged->rows; row++)
                ((FewFloats *)(y + row))[1] = (FewFloats){0};
        if (job->precision == EXACTLY) {
            pair_strip(to, y, pairs);
            continue;
        }
        Floats scales = choose_steps(y, pairs, staged->squares + column, steps + column);
        round_strip(to, y, pairs, scales, scrambled(*keys += FLOATS));
    }
}

static void add_row_means(const Panel *panel, double *totals) {
    const double *weights = panel->preprocess.weights;
    double sum = 0, squares = 0;
    for (Size row = 0; row < panel->rows; row++) {
        double weight = weights ? weights[panel->first + row] : 1, mean = panel->row_means[row];
        if (weight > 0) sum += weight * mean, squares += weight * mean * mean;
    }
    totals[0] += sum, totals[1] += squares;
}

/* Drop the padding of the rows, and copy the lower triangle to the upper, a square at a time. */
static void complete(double *product, Size columns) {
    enum { SIDE = 8, BAND = 64 };
    Size width = round_up(columns, PADDING);
    for (Size row = 1; row < columns && width > columns; row++)
        memmove(product + row * columns, product + row * width, (row + 1) * sizeof(double));
    for (Size top = 0; top < columns; top += BAND)
        for (Size left = top; left < columns; left += SIDE)
            for (Size row = top; row < least(top + BAND, columns); row++)
                for (Size column = most(left, row + 1); column < least(left + SIDE, columns);
                     column++)
                    product[row * columns + column] = product[column * columns + row];
}

static Status range_of(const Moments *job) {
    Size width = round_up(job->values.columns, PADDING);
    for (Size column = 0; column < job->values.columns; column++) {
        double squares = job->statistics[SQUARES * width + column];
        if (!isfinite(squares)) return NOT_FINITE;
        bool tiny = squares > 0 && squares < LEAST_MEAN_SQUARE * job->values.rows;
        if (job->precision != IN_FLOAT64 && (tiny || squares > MOST_SQUARES)) return OUT_OF_RANGE;
    }
    return DONE;
}

/* Add a panel in integers. Its columns pass through `staged` in float32, some at a time. */
static void add_in_integers(const Moments *job, Panel *panel, char *staging, Size staged_bytes,
                            double *squares, double *steps, Bits *keys) {
    Size columns = job->values.columns, width = round_up(columns, PADDING);
    Panel staged = *panel;
    staged.strips = staging, staged.strip_bytes = staged_bytes, staged.squares = squares;
    memset(squares, 0, width * sizeof(double));
    for (; staged.start < columns; staged.start += STAGED_COLUMNS) {
        staged.stop = least(columns, staged.start + STAGED_COLUMNS);
        lay_out(&staged);
        to_integers(job, &staged, panel, steps, keys);
    }
    for (Size column = 0; column < columns; column += DOUBLES) {
        *(Doubles *)(panel->squares + column) += *(Doubles *)(squares + column);
        if (job->precision == EXACTLY) continue;
        Doubles step = *(Doubles *)(steps + column);
        Doubles *largest = (Doubles *)(job->statistics + LARGEST_STEP * width + column);
        *largest = higher(*largest, step * step);
        *(Doubles *)(job->statistics + STEPS * width + column) += step * step * (double)panel->rows;
    }
    panel->prefetch = staged.prefetch;
    add_triangle_16(job->product, panel, (panel->rows + 1) / 2, steps);
}

static Status moments(const Moments *job) {
    const Block *values = &job->values;
    bool integers = job->precision == IN_INT16 || job->precision == EXACTLY;
    Size columns = values->columns, width = round_up(columns, PADDING);
    Size height = integers ? INTEGER_ROWS : columns <= 128 ? 64 : 128;
    if (!job->product && !is_by_column(values)) height = GROUP;
    height = least(height, round_up(values->rows, 2));
    Panel panel = {.values = values, .preprocess = job->preprocess, .stop = columns};
    panel.in_float32 = job->precision != IN_FLOAT64;
    panel.ranges = job->ranges, panel.exponents = job->exponents;
    panel.statistics = job->statistics, panel.squares = job->statistics + SQUARES * width;
    panel.strip_bytes = strip_bytes(integers ? height / 2 : height);

    Size panel_bytes = width / (panel.in_float32 ? FLOATS : DOUBLES) * panel.strip_bytes;
    Size staging_bytes = integers ? least(width, STAGED_COLUMNS) / FLOATS * strip_bytes(height) : 0;
    Size bytes = panel_bytes + staging_bytes;
    if (!allocate(&panel, height, bytes + 2 * width * sizeof(double))) return NO_MEMORY;
    double *squares = (double *)(panel.strips + bytes), *steps = squares + width;
    /* The strips at the edge have lanes that no column fills. */
    Size edge = columns / (panel.in_float32 ? FLOATS : DOUBLES) * panel.strip_bytes;
    memset(panel.strips + edge, 0, panel_bytes - edge);
    memset(job->statistics, 0, STATISTICS * width * sizeof(double));
    for (Size column = 0; column < width; column++) {
        steps[column] = 1;
        job->statistics[LOWEST * width + column] = INFINITY;
        job->statistics[HIGHEST * width + column] = -INFINITY;
    }
    Bits keys = scrambled((uint32_t)(job->seed * 0x9e3779b97f4a7c15u >> 32) - (Bits){0});
    for (int lane = 0; lane < FLOATS; lane++) keys[lane] += lane;

    Size tiles = 0, tile_columns = TILE_VECTORS * (panel.in_float32 ? FLOATS : DOUBLES);
    for (Size row = 0; row < columns; row += TILE_ROWS) tiles += row / tile_columns + 1;
    for (; panel.first < values->rows; panel.first += height) {
        begin_panel(&panel, height, job->product ? tiles * (integers ? height / 2 : height) : 1);
        if (job->preprocess.center_rows) add_row_means(&panel, job->statistics + ROW_MEANS * width);
        if (integers) {
            add_in_integers(job, &panel, panel.strips + panel_bytes, strip_bytes(height), squares,
                            steps, &keys);
            continue;
        }
        lay_out(&panel);
        if (!job->product) continue;
        if (panel.in_float32) add_triangle_32(job->product, &panel, panel.rows, steps);
        else add_triangle_64(job->product, &panel, panel.rows, steps);
    }
    free(panel.memory);
    if (job->product) complete(job->product, columns);
    return range_of(job);
}
