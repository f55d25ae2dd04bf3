/* From rows of any type and strides to strips of shifted float32 or float64.
 * The shift is always subtracted in float64, so each value is rounded once. */

enum { CACHE_LINE = 64, TILE_VECTORS = 3, ROW_VECTORS = 8 };

typedef struct {
    const Block *values;
    Size first, rows;
    Size start, stop;        /* its columns, from a multiple of PADDING */
    const double *shift;     /* padded */
    const double *row_shift; /* for the panel's rows, or NULL */
    char *strips;
    Size strip_bytes;
    bool in_float32;
    double *sums, *squares;   /* padded, or NULL */
    double *lowest, *highest; /* the same */
} Panel;

/* The next panel is fetched from memory a little at each step of this one's products. */
typedef struct {
    uintptr_t address, pace;
} Prefetch;

static void *allocate(Size bytes) { return aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE)); }

/* The spare line keeps the strips from falling into the same sets of the cache. */
static Size strip_bytes(Size rows) { return rows * VECTOR_BYTES + CACHE_LINE; }

static Prefetch prefetch_after(const Panel *panel, Size steps) {
    const Block *values = panel->values;
    Size next = panel->first + panel->rows, rows = least(panel->rows, values->rows - next);
    Size row_bytes = values->columns * size_of(values->type);
    if (rows == 0 || values->row_stride < row_bytes || values->row_stride > 2 * row_bytes)
        return (Prefetch){(uintptr_t)panel->strips, 0};
    Size pace = least(CACHE_LINE, (rows * values->row_stride + steps - 1) / steps);
    return (Prefetch){(uintptr_t)(values->cells + next * values->row_stride), pace};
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
    UNROLLED for (Size lane = 0; lane < DOUBLES; lane++) {
        const char *cell = from + least(lane, count - 1) * stride;
        double wide;
        float single;
        if (type == FLOAT64) memcpy(&wide, cell, 8), doubles[lane] = wide;
        else if (type == FLOAT32) memcpy(&single, cell, 4), floats[lane] = single;
        else if (type == FLOAT16) memcpy(small + 2 * lane, cell, 2);
        else small[lane] = *cell;
    }
    return type == FLOAT64 ? doubles : type == FLOAT32 ? widen_32(floats) : load_adjacent(small, type);
}

INLINE Longs first_lanes(Size count) {
    static const int64_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return *(const Longs *)lanes < (int64_t)count;
}

/* Lay out the columns from `start` to `stop`, of `rows` of the panel from `top`. */
INLINE void lay_out_part(const Panel *shared, Size top, Size rows, Size start, Size stop,
                         Type type, bool adjacent, bool measured, bool plain) {
    const Panel panel = *shared;
    const Block values = *panel.values;
    for (Size column = start; column < stop; column += DOUBLES) {
        const char *from = values.cells + (panel.first + top) * values.row_stride +
                           column * values.column_stride;
        Size count = least(DOUBLES, stop - column), vector = (size_t)(column - panel.start) / DOUBLES;
        char *to = panel.strips + top * VECTOR_BYTES;
        to += panel.in_float32 ? (vector >> 1) * panel.strip_bytes + (vector & 1) * VECTOR_BYTES / 2
                               : vector * panel.strip_bytes;
        Longs wanted = first_lanes(count);
        Doubles shift = *(const Doubles *)(panel.shift + column), sums = {0}, squares = {0};
        Doubles lowest = (Doubles){0} + INFINITY, highest = -lowest;
        for (Size row = 0; row < rows; row++, to += VECTOR_BYTES) {
            const char *cell = from + row * values.row_stride;
            Doubles x = adjacent ? load_adjacent(cell, type)
                                 : load_apart(cell, type, values.column_stride, count);
            Doubles y = x - shift;
            if (!plain && panel.row_shift) y -= panel.row_shift[top + row];
            if (!plain) lowest = lower(lowest, y), highest = higher(highest, y);
            y = (Doubles)((Longs)y & wanted);
            if (measured) sums += y, squares += y * y;
            if (panel.in_float32) *(FewFloats *)to = narrow(y);
            else *(Doubles *)to = y;
        }
        if (measured && panel.sums) {
            *(Doubles *)(panel.sums + column) += sums;
            *(Doubles *)(panel.squares + column) += squares;
        }
        if (!plain && panel.lowest) {
            Doubles *low = (Doubles *)(panel.lowest + column);
            Doubles *high = (Doubles *)(panel.highest + column);
            *low = lower(*low, lowest), *high = higher(*high, highest);
        }
    }
}

INLINE void lay_out_type(const Panel *panel, Type type) {
    const Block *values = panel->values;
    Size start = panel->start, stop = panel->stop;
    Size size = size_of(type), stride = values->row_stride;
    /* A row's last vector may read on into the rows that follow it, but never past the block. */
    Size whole = stop / DOUBLES * DOUBLES, excess = (whole + DOUBLES - values->columns) * size;
    Size safe = whole == stop ? values->rows
                : stride > 0  ? values->rows - (excess + stride - 1) / stride
                              : 0;
    /* Long rows go a few at a time, so that memory is read in a few steady streams. */
    Size group = stride > 4 * CACHE_LINE ? 8 : panel->rows;
    for (Size top = 0; top < panel->rows; top += group) {
        Size rows = least(group, panel->rows - top);
        Size edge = values->column_stride != size       ? start
                    : panel->first + top + rows <= safe ? stop
                                                        : whole;
        if (panel->row_shift || panel->lowest)
            lay_out_part(panel, top, rows, start, edge, type, true, true, false);
        else if (panel->sums)
            lay_out_part(panel, top, rows, start, edge, type, true, true, true);
        else
            lay_out_part(panel, top, rows, start, edge, type, true, false, true);
        if (edge < stop)
            lay_out_part(panel, top, rows, edge, stop, type, false, true, false);
    }
}

/* A last strip of float32 may have a spare half, which is left as it was. */
static void lay_out(const Panel *panel) {
    switch (panel->values->type) {
    case FLOAT64: lay_out_type(panel, FLOAT64); break;
    case FLOAT32: lay_out_type(panel, FLOAT32); break;
    case FLOAT16: lay_out_type(panel, FLOAT16); break;
    case UINT8: lay_out_type(panel, UINT8); break;
    default: lay_out_type(panel, INT8);
    }
}
