/* The sums, the ranges and the product yᵀy of shifted rows y, in one sweep.
 *
 * Floats are summed over one short panel, and then added to float64. For int16, each column of a
 * panel is scaled to a norm below √2³¹, so by Cauchy–Schwarz no sum can overflow int32.
 */

enum { INTEGER_ROWS = 512 };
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

/* Choose the step of each staged column. The scales turn values into 65,536ths of a step. */
static Floats choose_steps(const Panel *panel, Size column, Size pairs) {
    const Ints *y = (const Ints *)panel->staging;
    Floats peaks[2] = {0};
    for (Size pair = 0; pair < pairs; pair++)
        EACH (i, 2) peaks[i] = higher_32(peaks[i], (Floats)(y[2 * pair + i] & INT32_MAX));
    Floats peak_of_both = higher_32(peaks[0], peaks[1]);
    FewFloats scales[2];
    for (int half = 0; half < 2; half++, column += DOUBLES) {
        Doubles norm = *statistic(panel, PANEL_SQUARES, column);
        EACH (lane, DOUBLES) norm[lane] = sqrt(norm[lane]);
        Doubles peak = widened_32(&peak_of_both, half * DOUBLES);
        Doubles step = higher(norm / LARGEST_NORM, peak / LARGEST_VALUE);
        scales[half] = to_floats(65536 / higher(step, LEAST_STEP - (Doubles){0}));
        step = masked(65536 / widen_32(scales[half]), norm > 0);
        Doubles *largest = statistic(panel, LARGEST_STEP, column);
        *largest = higher(*largest, step * step);
        *statistic(panel, STEPS, column) += step * step * (double)panel->rows;
        *statistic(panel, PANEL_STEPS, column) = step;
    }
    return *(Floats *)scales;
}

/* Add a panel in int16, two rows to a lane. Each strip is staged in float32, and rounded up with
 * the probability of the fraction. Bytes keep a step of 1, and so have no fraction. */
static void add_in_integers(const Moments *job, Panel *panel, Bits *keys) {
    Size columns = panel->values.columns, pairs = (panel->rows + 1) / 2;
    bool is_rounded = job->precision == IN_INT16;
    Floats *y = (Floats *)panel->staging, scales = 65536 - (Floats){0};
    if (panel->rows % 2) y[panel->rows] = (Floats){0};
    for (Size column = 0; column < columns; column += FLOATS) {
        lay_out(panel, column, least(columns, column + FLOATS));
        if (is_rounded) scales = choose_steps(panel, column, pairs);
        Bits *to = (Bits *)(panel->strips + column / FLOATS * panel->strip_bytes);
        Bits counters = scrambled(*keys += FLOATS);
        for (Size pair = 0; pair < pairs; pair++, counters += 0x9e3779b9u) {
            Bits dither = is_rounded ? scrambled(counters) : (Bits){0};
            Bits even = whole_part(y[2 * pair] * scales) + (dither & 0xffff);
            Bits odd = whole_part(y[2 * pair + 1] * scales) + (dither >> 16);
            to[pair] = even >> 16 | (odd & 0xffff0000u);
        }
    }
    add_triangle_16(job->product, panel, pairs);
}

static void add_row_means(const Panel *panel) {
    const double *weights = panel->preprocess.weights;
    double sum = 0, squares = 0;
    for (Size row = 0; row < panel->rows; row++) {
        double weight = weights ? weights[panel->first + row] : 1, mean = panel->row_means[row];
        if (weight > 0) sum += weight * mean, squares += weight * mean * mean;
    }
    *statistic(panel, ROW_MEANS, 0) += (Doubles){sum, squares};
}

/* Drop the padding of the rows, and copy the lower triangle to the upper, a band at a time. */
static void complete(double *product, Size columns) {
    enum { BAND = 8 };
    Size width = round_up(columns, PADDING);
    for (Size row = 1; row < columns && width > columns; row++)
        memmove(product + row * columns, product + row * width, (row + 1) * sizeof(double));
    for (Size top = 0; top < columns; top += BAND)
        for (Size column = 0; column < least(top + BAND, columns); column++)
            for (Size row = most(top, column + 1); row < least(top + BAND, columns); row++)
                product[column * columns + row] = product[row * columns + column];
}

static Status moments(const Moments *job) {
    Size columns = job->values.columns, width = round_up(columns, PADDING);
    bool integers = job->precision >= IN_INT16, in_float32 = job->precision != IN_FLOAT64;
    Size height = integers ? INTEGER_ROWS : columns <= 128 ? TALL : 2 * TALL;
    if (!job->product && !is_by_column(&job->values)) height = 32;
    height = least(height, round_up(job->values.rows, 2));
    Panel panel = {job->values,    job->preprocess, in_float32, job->ranges,
                   job->exponents, job->statistics, .height = height};
    char *spare = allocate(&panel, integers ? height / 2 : height, height * VECTOR_BYTES);
    if (!spare) return NO_MEMORY;
    if (integers) panel.staging = spare;
    for (Size column = 0; column < width; column++) {
        job->statistics[PANEL_STEPS * width + column] = 1;
        job->statistics[LOWEST * width + column] = INFINITY;
        job->statistics[HIGHEST * width + column] = -INFINITY;
    }
    Bits keys = scrambled((uint32_t)(job->seed * 0x9e3779b97f4a7c15u >> 32) - (Bits){0});
    for (int lane = 0; lane < FLOATS; lane++) keys[lane] += lane;

    Size tile_columns = TILE_VECTORS * (in_float32 ? FLOATS : DOUBLES);
    Size tiles = columns * (columns + tile_columns) / (2 * TILE_ROWS * tile_columns);
    while (next_panel(&panel, job->product ? tiles >> integers : 0)) {
        if (job->preprocess.center_rows) add_row_means(&panel);
        if (integers) {
            add_in_integers(job, &panel, &keys);
            continue;
        }
        lay_out(&panel, 0, columns);
        if (in_float32) add_triangle_32(job->product, &panel, panel.rows);
        else if (job->product) add_triangle_64(job->product, &panel, panel.rows);
    }
    free(panel.memory);
    if (job->product) complete(job->product, columns);
    for (Size column = 0; column < columns; column++) {
        double squares = job->statistics[SQUARES * width + column];
        bool tiny = squares > 0 && squares < LEAST_MEAN_SQUARE * job->values.rows;
        if (!isfinite(squares) || (in_float32 && (tiny || squares > MOST_SQUARES)))
            return OUT_OF_RANGE;
    }
    return DONE;
}
