/* From rows of any type and strides to strips of shifted float32 or float64.
 * A value is rounded only after its shift is subtracted, so an offset costs no digits. */

enum {
    FIRST_CACHE = 12000, /* what a panel may fill of each cache, in bytes */
    SECOND_CACHE = 200000,
    TILE_VECTORS = 3, /* across a tile of TILE_ROWS rows */
    ROW_VECTORS = 8,  /* across a tile of one row */
    TALL = 64,        /* rows in a panel, unless they are very short or very long */
    TALLEST = 192,    /* the most rows in a panel that is mapped */
    RUN = 256         /* the most inputs in one sum: short sums round less, and stay in the cache */
};

/* The next panel is fetched from memory a little at each step of the work on this one. */
typedef struct {
    uintptr_t address, pace;
} Prefetch;

INLINE void prefetch_step(Prefetch *prefetch) {
    __builtin_prefetch((const void *)prefetch->address, 0, 2);
    prefetch->address += prefetch->pace;
}

typedef struct {
    Block values;
    Preprocess preprocess;
    bool in_float32, ranges, exponents;
    double *statistics;        /* as in Moments, or NULL */
    Size height, first, rows;  /* the most rows, and those that it holds now */
    double *row_means, *roots; /* of each row's y, and of its weight; filled in where needed */
    char *memory, *strips;     /* what to free, and the first strip */
    char *staging;             /* if not NULL, any strip is laid out here instead */
    Size strip_bytes;
    Prefetch prefetch;
} Panel;

/* Make strips of `length` zero vectors. Return `spare` more zero bytes, or NULL on failure. */
static void *allocate(Panel *panel, Size length, Size spare) {
    /* The spare line keeps the strips from falling into the same sets of the cache. */
    panel->strip_bytes = length * VECTOR_BYTES + (length > 1 ? CACHE_LINE : 0);
    Size strips = (panel->values.columns - 1) / DOUBLES / (panel->in_float32 ? 2 : 1) + 1;
    Size bytes = strips * panel->strip_bytes, numbers = round_up(panel->height, PADDING);
    /* Not aligned_alloc: glibc cannot reuse its block for the next one, so memory grows. */
    panel->memory = calloc(CACHE_LINE + 2 * numbers * sizeof(double) + bytes + spare, 1);
    if (!panel->memory) return NULL;
    panel->row_means = cache_line_from(panel->memory);
    panel->roots = panel->row_means + numbers;
    panel->strips = (char *)(panel->roots + numbers);
    return panel->strips + bytes;
}

static bool is_by_column(const Block *values) { return values->column_stride > values->row_stride; }

INLINE Doubles load_adjacent(const char *from, Type type) {
    switch (type) {
    case FLOAT64: return *(const Doubles *)from;
    case FLOAT32: return widen_32(*(const FewFloats *)from);
    case FLOAT16: return widen_32(load_float16(from));
    case BFLOAT16: return widen_32((FewFloats)((FewBits)load_uint16(from) << 16));
    case UINT16: return widen_16(load_uint16(from));
    case INT16: return widen_16((FewInts)((FewBits)load_uint16(from) << 16) >> 16);
    case UINT8: return widen_16(load_uint8(from));
    default: return widen_16(load_int8(from));
    }
}

/* Load `count` cells one by one. The lanes after them repeat the last. */
INLINE Doubles load_apart(const char *from, Type type, Size stride, Size count) {
    Doubles doubles = {0};
    FewFloats floats = {0};
    char small[2 * DOUBLES];
    EACH (lane, DOUBLES) {
        const char *cell = from + least(lane, count - 1) * stride;
        if (type == FLOAT64) doubles[lane] = *(const LooseDouble *)cell;
        else if (type == FLOAT32) floats[lane] = *(const LooseFloat *)cell;
        else memcpy(small + lane * SIZE_OF[type], cell, SIZE_OF[type]);
    }
    if (type == FLOAT64) return doubles;
    return type == FLOAT32 ? widen_32(floats) : load_adjacent(small, type);
}

/* Load up to DOUBLES rows and columns of the panel, whatever their strides. Where a column's
 * cells are adjacent, as in a data frame, load the columns instead and transpose them. */
INLINE void load_square(Doubles *square, const Panel *panel, Size top, Size left, Type type) {
    const Block *values = &panel->values;
    const char *from = cell_at(values, panel->first + top, left);
    Size rows = least(panel->rows - top, DOUBLES), count = values->columns - left;
    if (values->row_stride != SIZE_OF[type] || rows < DOUBLES) {
        for (Size row = 0; row < rows; row++, from += values->row_stride)
            square[row] = load_apart(from, type, values->column_stride, count);
        return;
    }
    Doubles vectors[DOUBLES], zipped[DOUBLES];
    EACH (lane, DOUBLES) {
        const char *column = from + least(lane, count - 1) * values->column_stride;
        __builtin_prefetch((void *)((uintptr_t)column + panel->rows * SIZE_OF[type]), 0, 2);
        vectors[lane] = load_adjacent(column, type);
    }
    UNROLLED for (int side = 1; side < DOUBLES; side *= 2) {
        EACH (i, DOUBLES / 2) zip(zipped + 2 * i, vectors[i], vectors[i + DOUBLES / 2]);
        EACH (i, DOUBLES) vectors[i] = zipped[i];
    }
    EACH (row, DOUBLES) square[row] = vectors[row];
}

INLINE Longs first_lanes(Size count) {
    static const int64_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return *(const Longs *)lanes < (int64_t)count;
}

INLINE Doubles masked(Doubles values, Longs kept) { return (Doubles)((Longs)values & kept); }

INLINE Doubles filled(Doubles x, const double *fill) {
    Longs is_number = x == x;
    return (Doubles)(((Longs)x & is_number) | (*(const Longs *)fill & ~is_number));
}

/* Call a function that is compiled once for each type of block, its last argument. */
#define FOR_TYPE(type, function, ...)                                                              \
    switch (type) {                                                                                \
    case FLOAT64: function(__VA_ARGS__, FLOAT64); break;                                           \
    case FLOAT32: function(__VA_ARGS__, FLOAT32); break;                                           \
    case FLOAT16: function(__VA_ARGS__, FLOAT16); break;                                           \
    case BFLOAT16: function(__VA_ARGS__, BFLOAT16); break;                                         \
    case UINT16: function(__VA_ARGS__, UINT16); break;                                             \
    case INT16: function(__VA_ARGS__, INT16); break;                                               \
    case UINT8: function(__VA_ARGS__, UINT8); break;                                               \
    default: function(__VA_ARGS__, INT8);                                                          \
    }

INLINE Doubles shifted(Doubles x, const Preprocess *steps, Size column) {
    if (steps->fill) x = filled(x, steps->fill + column);
    return x - *(const Doubles *)(steps->shift + column);
}

INLINE void find_row_means(const Panel *panel, Type type) {
    const Block *values = &panel->values;
    bool adjacent = values->column_stride == SIZE_OF[type];
    for (Size top = 0; top < panel->rows; top += DOUBLES) {
        Doubles sums[DOUBLES] = {0}, square[DOUBLES] = {0};
        Size left = 0, last = panel->rows - top - 1;
        for (; adjacent && left + DOUBLES <= values->columns; left += DOUBLES) {
            EACH (r, DOUBLES) {
                const char *from = cell_at(values, panel->first + top + least(r, last), left);
                sums[r] += shifted(load_adjacent(from, type), &panel->preprocess, left);
            }
        }
        for (; left < values->columns; left += DOUBLES) {
            load_square(square, panel, top, left, type);
            EACH (r, DOUBLES) {
                Doubles y = shifted(square[r], &panel->preprocess, left);
                sums[r] += masked(y, first_lanes(values->columns - left));
            }
        }
        EACH (r, DOUBLES) panel->row_means[top + r] = total(sums[r]) / values->columns;
    }
}

/* Move on to the next rows, if there are any. Their products will take about `steps` a row. */
static bool next_panel(Panel *panel, Size steps) {
    const Block *values = &panel->values;
    panel->first += panel->rows;
    panel->rows = least(panel->height, values->rows - panel->first);
    if (panel->rows == 0) return false;
    if (panel->preprocess.center_rows) FOR_TYPE(values->type, find_row_means, panel)
    for (Size row = 0; panel->preprocess.weights && row < panel->rows; row++)
        panel->roots[row] = sqrt(panel->preprocess.weights[panel->first + row]);
    Size stride = values->row_stride, row_bytes = values->columns * SIZE_OF[values->type];
    panel->prefetch = (Prefetch){(uintptr_t)panel->strips, 0};
    bool is_last = panel->first + panel->rows == values->rows;
    if (is_last || stride < row_bytes || stride > 2 * row_bytes) return true;
    steps += round_up(values->columns, FLOATS) / FLOATS; /* for laying them out */
    Size lead = most(panel->rows * stride, FIRST_CACHE); /* or rows would arrive too late */
    panel->prefetch.address = (uintptr_t)cell_at(values, panel->first, 0) + lead;
    panel->prefetch.pace = least(CACHE_LINE, (stride + steps - 1) / steps);
    return true;
}

/* What a loop may have to do beside the shift. It is compiled without the rest. */
typedef enum {
    SHIFTING = 0, SUMMING = 1, CENTRING = 2, WEIGHING = 4, FILLING = 8, RANGING = 16,
    ADDING_EXPONENTS = 32, EVERYTHING = 63
} Work;

static Work work_of(const Panel *panel) {
    const Preprocess *steps = &panel->preprocess;
    return SUMMING * !!panel->statistics | CENTRING * steps->center_rows |
           WEIGHING * !!steps->weights | FILLING * !!steps->fill | RANGING * panel->ranges |
           ADDING_EXPONENTS * panel->exponents;
}

/* What a loop has found in one vector of columns. */
typedef struct {
    Doubles sums, squares, lowest, highest, observed;
    Longs missing, exponents; /* the upper halves of `exponents` count the values in them */
} Tally;

/* Return √w y for the cells x of a row, and add them to the tally. */
INLINE Doubles preprocessed(const Panel *panel, Doubles x, Doubles shift, Size row, Size column,
                            Tally *tally, Work work) {
    double root = work & WEIGHING ? panel->roots[row] : 1;
    if (root == 0) return (Doubles){0};
    if (work & ADDING_EXPONENTS) {
        Longs size = (Longs)x & INT64_MAX;
        tally->exponents += (size >> 52 | 1LL << 32) & ((Doubles)size > 0);
    }
    if (work & FILLING) {
        tally->missing -= x != x;
        x = filled(x, panel->preprocess.fill + column);
    }
    Doubles y = x - shift;
    if (work & CENTRING) y -= panel->row_means[row];
    if (work & RANGING)
        tally->lowest = lower(y, tally->lowest), tally->highest = higher(y, tally->highest);
    if (work & FILLING) {
        double weight = work & WEIGHING ? panel->preprocess.weights[panel->first + row] : 1;
        tally->observed += masked(weight - (Doubles){0}, x == x);
        y = masked(y, x == x);
    }
    y *= root;
    tally->sums += y * root;
    return y;
}

/* A vector of columns in one row of the statistics. */
INLINE Doubles *statistic(const Panel *panel, Size name, Size column) {
    Size width = round_up(panel->values.columns, PADDING);
    return (Doubles *)(panel->statistics + name * width + column);
}

INLINE void add_tally(const Panel *panel, Size column, Tally tally, Work work) {
    *statistic(panel, SUMS, column) += tally.sums;
    *statistic(panel, SQUARES, column) += tally.squares;
    *statistic(panel, PANEL_SQUARES, column) = tally.squares;
    if (work == SUMMING) return;
    Doubles *low = statistic(panel, LOWEST, column), *high = statistic(panel, HIGHEST, column);
    *low = lower(tally.lowest, *low), *high = higher(tally.highest, *high);
    *statistic(panel, MISSING, column) += __builtin_convertvector(tally.missing, Doubles);
    *statistic(panel, OBSERVED, column) += tally.observed;
    Longs nonzero = tally.exponents >> 32, sums = (tally.exponents & UINT32_MAX) - 1022 * nonzero;
    *statistic(panel, NONZERO, column) += __builtin_convertvector(nonzero, Doubles);
    *statistic(panel, EXPONENTS, column) += __builtin_convertvector(sums, Doubles);
}

/* Lay out the columns from `start` to `stop`, taking one vector at a time, which may be short of
 * columns, or two whole ones. */
INLINE void lay_out_part(Panel *shared, Size start, Size stop, Type type, bool adjacent,
                         int vectors, Work work) {
    if (start >= stop) return;
    Panel panel = *shared; /* a copy, which the stores cannot alias */
    if (work == EVERYTHING) work = work_of(shared);
    Size between = panel.in_float32 ? VECTOR_BYTES / 2 : panel.strip_bytes;
    for (Size column = start; column < stop; column += vectors * DOUBLES) {
        const char *from = cell_at(&panel.values, panel.first, column);
        Size place = column / DOUBLES, strip = place >> panel.in_float32;
        char *to = panel.staging ? panel.staging : panel.strips + strip * panel.strip_bytes;
        to += (place & panel.in_float32) * between;
        Longs wanted = first_lanes(stop - column);
        Doubles shift[2], squares[2][DOUBLES], infinity = INFINITY - (Doubles){0};
        Tally tallies[2];
        EACH (v, vectors) {
            shift[v] = ((Doubles *)(panel.preprocess.shift + column))[v];
            tallies[v] = (Tally){.lowest = infinity, .highest = -infinity};
        }
        for (Size row = 0; row < panel.rows; row++) {
            const char *cells = from + row * panel.values.row_stride;
            prefetch_step(&panel.prefetch);
            EACH (v, vectors) {
                if (!adjacent && row % DOUBLES == 0)
                    load_square(squares[v], &panel, row, column + v * DOUBLES, type);
                Doubles x = adjacent ? load_adjacent(cells + v * DOUBLES * SIZE_OF[type], type)
                                     : squares[v][row % DOUBLES];
                Doubles y = preprocessed(&panel, x, shift[v], row, column + v * DOUBLES,
                                         tallies + v, work);
                if (vectors == 1) y = masked(y, wanted);
                tallies[v].squares += y * y;
                char *slot = to + row * VECTOR_BYTES + v * between;
                if (panel.in_float32) *(FewFloats *)slot = to_floats(y);
                else *(Doubles *)slot = y;
            }
        }
        if (work & SUMMING && panel.statistics)
            EACH (v, vectors) add_tally(&panel, column + v * DOUBLES, tallies[v], work);
    }
    shared->prefetch.address = panel.prefetch.address;
}

/* Rows of float32 that are only shifted and centred need not pass through float64. */
INLINE void shift_floats(Panel *shared, Size stop) {
    Panel panel = *shared;
    const float *split = panel.preprocess.split_shift;
    float means[TALLEST][2]; /* rounded, and what that left out */
    for (Size row = 0; panel.preprocess.center_rows && row < panel.rows; row++)
        means[row][0] = panel.row_means[row], means[row][1] = panel.row_means[row] - means[row][0];
    for (Size column = 0; column < stop; column += FLOATS) {
        Floats *to = (Floats *)(panel.strips + column / FLOATS * panel.strip_bytes);
        Floats shift = *(const Floats *)(split + column);
        Floats rest = *(const Floats *)(split + round_up(panel.values.columns, PADDING) + column);
        for (Size row = 0; row < panel.rows; row++) {
            prefetch_step(&panel.prefetch);
            Floats x = *(const Floats *)cell_at(&panel.values, panel.first + row, column);
            if (panel.preprocess.center_rows) x = (x - means[row][0]) - means[row][1];
            to[row] = (x - shift) - rest;
        }
    }
    shared->prefetch.address = panel.prefetch.address;
}

INLINE void lay_out_type(Panel *panel, Size start, Size stop, Type type) {
    const Block *values = &panel->values;
    Size paired = stop / FLOATS * FLOATS, edge = stop / DOUBLES * DOUBLES;
    Work work = work_of(panel);
    bool is_rounded = type == FLOAT32 || type == FLOAT16 || type == BFLOAT16;
#define PAIRS(work) lay_out_part(panel, start, paired, type, true, 2, work)
#define SINGLES(work) lay_out_part(panel, paired, edge, type, true, 1, work)
    if (values->column_stride != SIZE_OF[type]) {
        edge = work <= SUMMING ? paired : start;
        lay_out_part(panel, start, edge, type, false, 2, SUMMING);
    } else {
        /* The usual jobs get loops of their own. */
        if (type == FLOAT32 && panel->in_float32 && !(work & ~CENTRING))
            shift_floats(panel, paired);
        else if (work == SHIFTING) PAIRS(SHIFTING);
        else if (work == SUMMING) PAIRS(SUMMING);
        else if (work == (SUMMING | ADDING_EXPONENTS) && is_rounded)
            PAIRS(SUMMING | ADDING_EXPONENTS);
        else if (work == (SUMMING | CENTRING) && type <= FLOAT32) PAIRS(SUMMING | CENTRING);
        else if (work == (SUMMING | WEIGHING) && type <= FLOAT32) PAIRS(SUMMING | WEIGHING);
        else PAIRS(EVERYTHING);
        /* A row's last vector may read on into the next rows, but never past the block. */
        Size after = (values->rows - panel->first - panel->rows) * values->row_stride;
        if (after >= (edge + DOUBLES - stop) * SIZE_OF[type]) edge = stop;
        if (work == SHIFTING) SINGLES(SHIFTING);
        else if (work == SUMMING) SINGLES(SUMMING);
        else SINGLES(EVERYTHING);
    }
    lay_out_part(panel, edge, stop, type, false, 1, EVERYTHING);
}

/* A last strip of float32 may have a spare half, which is left as it was. */
static void lay_out(Panel *panel, Size start, Size stop) {
    FOR_TYPE(panel->values.type, lay_out_type, panel, start, stop)
}
