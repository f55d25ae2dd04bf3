/* From rows of any type and strides to strips of shifted float32 or float64.
 * A value is rounded only after its shift is subtracted, so an offset costs no digits. */

enum {
    FIRST_CACHE = 12000, /* what a panel may fill of each cache, in bytes */
    SECOND_CACHE = 200000,
    TILE_VECTORS = 3, /* across a tile of TILE_ROWS rows */
    ROW_VECTORS = 8,  /* across a tile of one row */
    TALL = 64,        /* the most rows in a panel that is mapped, */
    TALLEST = 192,    /* unless the matrix is large */
    RUN = 256,        /* the most inputs in one sum: short sums round less, and stay in the cache */
    GROUP = 8         /* long rows that are read side by side */
};

/* The next panel is fetched from memory a little at each step of the work on this one. */
typedef struct {
    uintptr_t address, pace;
} Prefetch;

typedef struct {
    const Block *values;
    Preprocess preprocess;
    const float *split_shift; /* as in Map, or NULL */
    Size first, rows;
    Size start, stop;          /* its columns, from a multiple of PADDING */
    double *row_means, *roots; /* of each row's y, and of its weight; filled in where needed */
    char *memory, *strips;     /* what to free, and the first strip */
    char *waiting;             /* the unfinished sums of a map */
    Size strip_bytes;
    bool in_float32, ranges, exponents;
    double *statistics, *squares; /* as in Moments, or NULL; the squares may be summed apart */
    Prefetch prefetch;
} Panel;

/* Not aligned_alloc: glibc cannot reuse its block for the next of that size, so memory grows. */
static bool allocate(Panel *panel, Size height, Size bytes) {
    Size numbers = round_up(height + 3, PADDING); /* means are found four at a time */
    if (!(panel->memory = malloc(2 * numbers * sizeof(double) + bytes + CACHE_LINE))) return false;
    panel->row_means = (double *)cache_line_from(panel->memory);
    panel->roots = panel->row_means + numbers;
    panel->strips = (char *)(panel->roots + numbers);
    return true;
}

/* The spare line keeps the strips from falling into the same sets of the cache. */
static Size strip_bytes(Size rows) { return rows * VECTOR_BYTES + CACHE_LINE; }

static bool is_by_column(const Block *values) {
    return values->column_stride > values->row_stride;
}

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
        else memcpy(small + lane * size_of(type), cell, size_of(type));
    }
    return type == FLOAT64   ? doubles
           : type == FLOAT32 ? widen_32(floats)
                             : load_adjacent(small, type);
}

/* Load up to DOUBLES `rows` of `count` cells that lie apart. Where a column's cells are adjacent,
 * as in a data frame, load the columns instead and transpose them. */
INLINE void load_square(Doubles *square, const char *from, Type type, const Block *values,
                        Size rows, Size count, Size ahead) {
    if (values->row_stride != size_of(type) || rows < DOUBLES) {
        for (Size row = 0; row < least(rows, DOUBLES); row++, from += values->row_stride)
            square[row] = load_apart(from, type, values->column_stride, count);
        return;
    }
    Doubles vectors[DOUBLES], zipped[DOUBLES];
    EACH (lane, DOUBLES) {
        const char *column = from + least(lane, count - 1) * values->column_stride;
        __builtin_prefetch((void *)((uintptr_t)column + ahead), 0, 2);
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

/* Counts below 2⁵² as floats: they fill the last bits of 2⁵². AVX2 has no such conversion. */
INLINE Doubles counted(Longs counts) { return (Doubles)(counts | 0x433LL << 52) - 0x1p52; }

INLINE Doubles filled(Doubles x, Doubles fill) {
    Longs is_number = x == x;
    return (Doubles)(((Longs)x & is_number) | ((Longs)fill & ~is_number));
}

/* Compile a function once for each type of block. */
#define FOR_TYPE(function, panel)                                                                  \
    switch (panel->values->type) {                                                                 \
    case FLOAT64: function(panel, FLOAT64); break;                                                 \
    case FLOAT32: function(panel, FLOAT32); break;                                                 \
    case FLOAT16: function(panel, FLOAT16); break;                                                 \
    case BFLOAT16: function(panel, BFLOAT16); break;                                               \
    case UINT16: function(panel, UINT16); break;                                                   \
    case INT16: function(panel, INT16); break;                                                     \
    case UINT8: function(panel, UINT8); break;                                                     \
    default: function(panel, INT8);                                                                \
    }

INLINE void find_row_means(const Panel *panel, Type type) {
    const Block values = *panel->values;
    const double *shift = panel->preprocess.shift, *fill = panel->preprocess.fill;
    const char *from = values.cells + panel->first * values.row_stride;
    Size row = 0, stride = values.column_stride;
    if (values.row_stride == size_of(type)) { /* whole vectors of rows, a column at a time */
        row = panel->rows / DOUBLES * DOUBLES;
        Doubles *means = memset(panel->row_means, 0, row * sizeof(double));
        for (Size column = 0; column < values.columns; column++) {
            for (Size top = 0; top < row; top += DOUBLES) {
                Doubles x = load_adjacent(from + column * stride + top * size_of(type), type);
                if (fill) x = filled(x, fill[column] - (Doubles){0});
                means[top / DOUBLES] += x - shift[column];
            }
        }
        for (Size v = 0; v < row / DOUBLES; v++) means[v] /= (double)values.columns;
    }
    Size whole = stride == size_of(type) ? values.columns / DOUBLES * DOUBLES : 0;
    for (; row < panel->rows; row += 4) { /* four sums, so that none waits for itself */
        const char *cells[4];
        Doubles sums[4] = {0};
        EACH (r, 4) cells[r] = from + least(row + r, panel->rows - 1) * values.row_stride;
        for (Size column = 0; column < whole; column += DOUBLES) {
            EACH (r, 4) {
                Doubles x = load_adjacent(cells[r] + column * size_of(type), type);
                if (fill) x = filled(x, *(const Doubles *)(fill + column));
                sums[r] += x - *(const Doubles *)(shift + column);
            }
        }
        for (Size column = whole; column < values.columns; column += DOUBLES) {
            Size count = values.columns - column;
            EACH (r, 4) {
                Doubles x = load_apart(cells[r] + column * stride, type, stride, count);
                if (fill) x = filled(x, *(const Doubles *)(fill + column));
                sums[r] += masked(x - *(const Doubles *)(shift + column), first_lanes(count));
            }
        }
        EACH (r, 4) panel->row_means[row + r] = total(sums[r]) / values.columns;
    }
}

/* Begin the panel of at most `height` rows, whose products will take about `steps` steps. */
static void begin_panel(Panel *panel, Size height, Size steps) {
    const Block *values = panel->values;
    panel->rows = least(height, values->rows - panel->first);
    if (panel->preprocess.center_rows) FOR_TYPE(find_row_means, panel)
    for (Size row = 0; panel->preprocess.weights && row < panel->rows; row++)
        panel->roots[row] = root(panel->preprocess.weights[panel->first + row] - (Doubles){0})[0];
    panel->prefetch = (Prefetch){(uintptr_t)panel->strips, 0};
    Size next = panel->first + panel->rows, stride = values->row_stride;
    Size row_bytes = values->columns * size_of(values->type);
    if (next == values->rows || stride < row_bytes || stride > 2 * row_bytes) return;
    steps += height * round_up(values->columns, FLOATS) / FLOATS;
    panel->prefetch.address = (uintptr_t)(values->cells + next * stride);
    panel->prefetch.pace = least(CACHE_LINE, (height * stride + steps - 1) / steps);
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
        x = filled(x, *(const Doubles *)(panel->preprocess.fill + column));
    }
    Doubles y = x - shift;
    if (work & CENTRING) y -= panel->row_means[row];
    if (work & RANGING)
        tally->lowest = lower(y, tally->lowest), tally->highest = higher(y, tally->highest);
    if (work & FILLING) y = masked(y, x == x);
    if (work & FILLING && work & WEIGHING) {
        double weight = panel->preprocess.weights[panel->first + row];
        tally->observed += masked(weight - (Doubles){0}, x == x);
    }
    y *= root;
    tally->sums += y * root;
    return y;
}

INLINE void add_tally(const Panel *panel, Size column, Tally tally, Work work) {
    Size across = round_up(panel->values->columns, PADDING) / DOUBLES;
    Doubles *rows = (Doubles *)(panel->statistics + column);
    rows[SUMS * across] += tally.sums;
    *(Doubles *)(panel->squares + column) += tally.squares;
    if (work & RANGING) {
        rows[LOWEST * across] = lower(tally.lowest, rows[LOWEST * across]);
        rows[HIGHEST * across] = higher(tally.highest, rows[HIGHEST * across]);
    }
    if (work & FILLING) rows[MISSING * across] += counted(tally.missing);
    if (work & FILLING && work & WEIGHING) rows[OBSERVED * across] += tally.observed;
    if (work & ADDING_EXPONENTS) {
        Doubles nonzero = counted(tally.exponents >> 32);
        rows[NONZERO * across] += nonzero;
        rows[EXPONENTS * across] += counted(tally.exponents & UINT32_MAX) - 1022 * nonzero;
    }
}

/* Lay out the columns from `start` to `stop` for `rows` of the panel from `top`, taking one
 * vector at a time, which may be short of columns, or two whole ones. */
INLINE void lay_out_part(Panel *shared, Size top, Size rows, Size start, Size stop, Type type,
                         bool adjacent, int vectors, Work work) {
    const Panel panel = *shared;
    const Block values = *panel.values;
    uintptr_t address = panel.prefetch.address;
    if (work == EVERYTHING) work = work_of(shared);
    Size between = panel.in_float32 ? VECTOR_BYTES / 2 : panel.strip_bytes;
    for (Size column = start; column < stop; column += vectors * DOUBLES) {
        const char *from =
            values.cells + (panel.first + top) * values.row_stride + column * values.column_stride;
        Size count = stop - column, place = (size_t)(column - panel.start) / DOUBLES;
        char *to = panel.strips + (place >> panel.in_float32) * panel.strip_bytes +
                   (place & panel.in_float32) * between + top * VECTOR_BYTES;
        Longs wanted = first_lanes(count);
        Doubles shift[2], spare = {0}, squares[2][DOUBLES];
        Tally tallies[2];
        EACH (v, vectors) {
            shift[v] = ((Doubles *)(panel.preprocess.shift + column))[v];
            tallies[v] = (Tally){.lowest = spare + INFINITY, .highest = spare - INFINITY};
        }
        for (Size row = 0; row < rows; row++, address += panel.prefetch.pace) {
            const char *cells = from + row * values.row_stride;
            __builtin_prefetch((const void *)address, 0, 2);
            if (adjacent && vectors == 2 && work & SUMMING) /* the next group, from far caches */
                UNROLLED for (Size part = 0; part < FLOATS * size_of(type); part += CACHE_LINE)
                    __builtin_prefetch(
                        (void *)((uintptr_t)cells + GROUP * values.row_stride + part));
            EACH (v, vectors) {
                if (!adjacent && row % DOUBLES == 0)
                    load_square(squares[v], cells + v * DOUBLES * values.column_stride, type,
                                &values, rows - row, count, panel.rows * size_of(type));
                Doubles x = adjacent ? load_adjacent(cells + v * DOUBLES * size_of(type), type)
                                     : squares[v][row % DOUBLES];
                Doubles y = preprocessed(&panel, x, shift[v], top + row, column + v * DOUBLES,
                                         tallies + v, work);
                if (vectors == 1) y = masked(y, wanted);
                tallies[v].squares += y * y;
                char *slot = to + row * VECTOR_BYTES + v * between;
                if (panel.in_float32) *(FewFloats *)slot = to_floats(y);
                else *(Doubles *)slot = y;
            }
            if (vectors == 1) { /* two sums alternate, so that neither waits for itself */
                Doubles latest = tallies[0].squares;
                tallies[0].squares = spare, spare = latest;
            }
        }
        if (vectors == 1) tallies[0].squares += spare;
        if (work & SUMMING && panel.statistics)
            EACH (v, vectors) add_tally(&panel, column + v * DOUBLES, tallies[v], work);
    }
    shared->prefetch.address = address;
}

/* Rows of float32 that are only shifted and centred need not pass through float64. */
INLINE void shift_floats(Panel *shared, Size top, Size rows, Size stop) {
    const Panel panel = *shared;
    const Block values = *panel.values;
    const float *remainders = panel.split_shift + round_up(values.columns, PADDING);
    uintptr_t address = panel.prefetch.address;
    float means[2 * TALLEST]; /* rounded, and what that left out */
    for (Size row = 0; panel.preprocess.center_rows && row < rows; row++) {
        means[2 * row] = panel.row_means[top + row];
        means[2 * row + 1] = panel.row_means[top + row] - means[2 * row];
    }
    for (Size column = 0; column < stop; column += FLOATS) {
        const char *from = values.cells + (panel.first + top) * values.row_stride + 4 * column;
        Floats *to = (Floats *)(panel.strips + column / FLOATS * panel.strip_bytes) + top;
        Floats shift = *(const Floats *)(panel.split_shift + column);
        Floats remainder = *(const Floats *)(remainders + column);
        for (Size row = 0; row < rows; row++, address += panel.prefetch.pace) {
            __builtin_prefetch((const void *)address, 0, 2);
            Floats x = *(const Floats *)(from + row * values.row_stride);
            if (panel.preprocess.center_rows) x = (x - means[2 * row]) - means[2 * row + 1];
            to[row] = (x - shift) - remainder;
        }
    }
    shared->prefetch.address = address;
}

INLINE void lay_out_type(Panel *panel, Type type) {
    const Block *values = panel->values;
    Size start = panel->start, stop = panel->stop, paired = stop / FLOATS * FLOATS;
    Size size = size_of(type), stride = values->row_stride;
    Work work = work_of(panel);
    bool is_rounded = type == FLOAT32 || type == FLOAT16 || type == BFLOAT16;
    /* A row's last vector may read on into the rows that follow it, but never past the block. */
    Size whole = stop / DOUBLES * DOUBLES;
    Size excess = whole < stop ? (whole + DOUBLES - stop) * size : 0;
    /* Long rows go a few at a time, so that memory is read in a few steady streams. */
    Size group = stride > 4 * CACHE_LINE ? GROUP : panel->rows;
#define PART(start, stop, adjacent, vectors, work)                                                 \
    lay_out_part(panel, top, rows, start, stop, type, adjacent, vectors, work)
#define PAIRS(work) PART(start, paired, true, 2, work)
    for (Size top = 0; top < panel->rows; top += group) {
        Size rows = least(group, panel->rows - top);
        Size after = values->rows - (panel->first + top + rows);
        Size edge = after * stride >= excess ? stop : whole;
        if (values->column_stride != size) {
            edge = work <= SUMMING ? paired : start;
            PART(start, edge, false, 2, SUMMING);
        } else {
            /* The usual jobs get loops of their own. */
            if (type == FLOAT32 && panel->in_float32 && !(work & ~CENTRING))
                shift_floats(panel, top, rows, paired);
            else if (work == SHIFTING) PAIRS(SHIFTING);
            else if (work == SUMMING) PAIRS(SUMMING);
            else if (work == (SUMMING | ADDING_EXPONENTS) && is_rounded)
                PAIRS(SUMMING | ADDING_EXPONENTS);
            else if (work == (SUMMING | CENTRING) && type <= FLOAT32) PAIRS(SUMMING | CENTRING);
            else if (work == (SUMMING | WEIGHING) && type <= FLOAT32) PAIRS(SUMMING | WEIGHING);
            else PAIRS(EVERYTHING);
            if (work <= SUMMING) PART(paired, edge, true, 1, SUMMING);
            else PART(paired, edge, true, 1, EVERYTHING);
        }
        PART(edge, stop, false, 1, EVERYTHING);
    }
#undef PAIRS
#undef PART
}

/* A last strip of float32 may have a spare half, which is left as it was. */
static void lay_out(Panel *panel) { FOR_TYPE(lay_out_type, panel) }
