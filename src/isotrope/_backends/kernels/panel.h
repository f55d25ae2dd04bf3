/* From rows of any type and strides to strips of shifted float32 or float64.
 * The shift is always subtracted in float64, so each value is rounded once. */

enum {
    CACHE_LINE = 64,
    FIRST_CACHE = 12000, /* what a panel may fill of each cache, in bytes */
    SECOND_CACHE = 200000,
    TILE_VECTORS = 3, /* across a tile of TILE_ROWS rows */
    ROW_VECTORS = 8,  /* across a tile of one row */
    TALL = 64,        /* the most rows in a panel that is mapped */
    GROUP = 8         /* long rows that are read side by side */
};

/* The next panel is fetched from memory a little at each step of the work on this one. */
typedef struct {
    uintptr_t address, pace;
} Prefetch;

typedef struct {
    const Block *values;
    Size first, rows;
    Size start, stop;        /* its columns, from a multiple of PADDING */
    const double *shift;     /* padded */
    const double *row_shift; /* for the panel's rows, or NULL */
    char *memory, *strips; /* what to free, and its first whole cache line */
    Size strip_bytes;
    bool in_float32;
    double *sums, *squares;   /* padded, or NULL */
    double *lowest, *highest; /* the same */
    Prefetch prefetch;
} Panel;

/* Not aligned_alloc: glibc cannot reuse its block for the next of that size, so memory grows. */
static bool allocate(Panel *panel, Size bytes) {
    if (!(panel->memory = malloc(bytes + CACHE_LINE))) return false;
    panel->strips = panel->memory + -(uintptr_t)panel->memory % CACHE_LINE;
    return true;
}

/* The spare line keeps the strips from falling into the same sets of the cache. */
static Size strip_bytes(Size rows) { return rows * VECTOR_BYTES + CACHE_LINE; }

static bool is_by_column(const Block *values) {
    return values->column_stride > values->row_stride;
}

/* Begin the panel of at most `height` rows, whose products will take about `steps` steps. */
static void begin_panel(Panel *panel, Size height, Size steps) {
    const Block *values = panel->values;
    panel->rows = least(height, values->rows - panel->first);
    panel->prefetch = (Prefetch){(uintptr_t)panel->strips, 0};
    Size next = panel->first + panel->rows, stride = values->row_stride;
    Size row_bytes = values->columns * size_of(values->type);
    if (next == values->rows || stride < row_bytes || stride > 2 * row_bytes) return;
    steps += height * round_up(values->columns, FLOATS) / FLOATS;
    panel->prefetch.address = (uintptr_t)(values->cells + next * stride);
    panel->prefetch.pace = least(CACHE_LINE, (height * stride + steps - 1) / steps);
}

INLINE Doubles load_adjacent(const char *from, Type type) {
    switch (type) {
    case FLOAT64: return *(const Doubles *)from;
    case FLOAT32: return widen_32(*(const FewFloats *)from);
    case FLOAT16: return widen_32(load_float16(from));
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
        else if (type == FLOAT16) memcpy(small + 2 * lane, cell, 2);
        else small[lane] = *cell;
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

/* How much a loop does: each level adds to the one before. */
typedef enum { SHIFTING, SUMMING, EVERYTHING } Work;

/* Lay out the columns from `start` to `stop` for `rows` of the panel from `top`, taking one
 * vector at a time, which may be short of columns, or two whole ones. */
INLINE void lay_out_part(Panel *shared, Size top, Size rows, Size start, Size stop, Type type,
                         bool adjacent, int vectors, Work work) {
    const Panel panel = *shared;
    const Block values = *panel.values;
    uintptr_t address = panel.prefetch.address;
    Size between = panel.in_float32 ? VECTOR_BYTES / 2 : panel.strip_bytes;
    for (Size column = start; column < stop; column += vectors * DOUBLES) {
        const char *from =
            values.cells + (panel.first + top) * values.row_stride + column * values.column_stride;
        Size count = stop - column, place = (size_t)(column - panel.start) / DOUBLES;
        char *to = panel.strips + (place >> panel.in_float32) * panel.strip_bytes +
                   (place & panel.in_float32) * between + top * VECTOR_BYTES;
        Longs wanted = first_lanes(count);
        Doubles shift[2], sums[2] = {0}, squares[2] = {0}, spare = {0}, square[DOUBLES];
        Doubles lowest = spare + INFINITY, highest = -lowest;
        EACH (v, vectors) shift[v] = ((Doubles *)(panel.shift + column))[v];
        for (Size row = 0; row < rows; row++, address += panel.prefetch.pace) {
            __builtin_prefetch((const void *)address, 0, 2);
            if (vectors == 2 && work == SUMMING) /* the next group, from the outer caches */
                UNROLLED for (Size part = 0; part < FLOATS * size_of(type); part += CACHE_LINE)
                    __builtin_prefetch(
                        (void *)((uintptr_t)from + (row + GROUP) * values.row_stride + part));
            if (!adjacent && row % DOUBLES == 0)
                load_square(square, from + row * values.row_stride, type, &values, rows - row,
                            count, panel.rows * size_of(type));
            Doubles y[2];
            EACH (v, vectors) {
                const char *cell = from + row * values.row_stride + v * DOUBLES * size_of(type);
                y[v] = (adjacent ? load_adjacent(cell, type) : square[row % DOUBLES]) - shift[v];
                if (work == EVERYTHING && panel.row_shift) y[v] -= panel.row_shift[top + row];
                if (vectors == 1) y[v] = (Doubles)((Longs)y[v] & wanted);
                if (work >= SUMMING) sums[v] += y[v], squares[v] += y[v] * y[v];
            }
            if (work == EVERYTHING) lowest = lower(lowest, y[0]), highest = higher(highest, y[0]);
            if (vectors == 1) { /* two sums take turns, so that neither waits for itself */
                Doubles latest = squares[0];
                squares[0] = spare, spare = latest;
            }
            EACH (v, vectors) {
                char *slot = to + row * VECTOR_BYTES + v * between;
                if (panel.in_float32) *(FewFloats *)slot = narrow(y[v]);
                else *(Doubles *)slot = y[v];
            }
        }
        if (vectors == 1) squares[0] += spare;
        EACH (v, vectors) {
            if (work == SHIFTING || !panel.sums) break;
            ((Doubles *)(panel.sums + column))[v] += sums[v];
            ((Doubles *)(panel.squares + column))[v] += squares[v];
        }
        if (work == EVERYTHING && panel.lowest) {
            Doubles *low = (Doubles *)(panel.lowest + column);
            Doubles *high = (Doubles *)(panel.highest + column);
            *low = lower(*low, lowest), *high = higher(*high, highest);
        }
    }
    shared->prefetch.address = address;
}

INLINE void lay_out_type(Panel *panel, Type type) {
    const Block *values = panel->values;
    Size start = panel->start, stop = panel->stop;
    Size size = size_of(type), stride = values->row_stride;
    /* A row's last vector may read on into the rows that follow it, but never past the block. */
    Size whole = stop / DOUBLES * DOUBLES;
    Size excess = whole < stop ? (whole + DOUBLES - stop) * size : 0;
    /* Long rows go a few at a time, so that memory is read in a few steady streams. */
    Size group = stride > 4 * CACHE_LINE ? GROUP : panel->rows;
    for (Size top = 0; top < panel->rows; top += group) {
        Size rows = least(group, panel->rows - top);
        Size after = values->rows - (panel->first + top + rows);
        Size edge = start;
        if (values->column_stride == size) {
            edge = after * stride >= excess ? stop : whole;
            if (panel->row_shift || panel->lowest) {
                lay_out_part(panel, top, rows, start, edge, type, true, 1, EVERYTHING);
            } else {
                Size paired = stop / FLOATS * FLOATS;
                if (panel->sums)
                    lay_out_part(panel, top, rows, start, paired, type, true, 2, SUMMING);
                else
                    lay_out_part(panel, top, rows, start, paired, type, true, 2, SHIFTING);
                lay_out_part(panel, top, rows, paired, edge, type, true, 1, SUMMING);
            }
        }
        lay_out_part(panel, top, rows, edge, stop, type, false, 1, EVERYTHING);
    }
}

/* A last strip of float32 may have a spare half, which is left as it was. */
static void lay_out(Panel *panel) {
    switch (panel->values->type) {
    case FLOAT64: lay_out_type(panel, FLOAT64); break;
    case FLOAT32: lay_out_type(panel, FLOAT32); break;
    case FLOAT16: lay_out_type(panel, FLOAT16); break;
    case UINT8: lay_out_type(panel, UINT8); break;
    default: lay_out_type(panel, INT8);
    }
}
