/* Unit length and quantisation of float32 outputs, as quantise.py defines them. */

static bool exceeds(const float *row, Size columns, double zero) {
    for (Size column = 0; column < columns; column++)
        if (!(fabs(row[column]) <= zero)) return true;
    return false;
}

/* In float64, the squares of float32 neither overflow nor vanish. */
static void normalise(const Encoding *job, float *rows, Size count) {
    Size columns = job->columns, width = round_up(columns, PADDING);
    Size whole = (columns - 1) / DOUBLES;
    Longs in_last = first_lanes(columns - whole * DOUBLES);
    double lengths[TALL];
    for (Size row = 0; row < count; row++) {
        const FewFloats *y = (const FewFloats *)(rows + row * width);
        Doubles last = masked(widen_32(y[whole]), in_last), squares = last * last;
        for (Size v = 0; v < whole; v++) squares += widen_32(y[v]) * widen_32(y[v]);
        lengths[row] = total(squares);
        bool is_short = lengths[row] <= 2 * columns * job->zero * job->zero;
        if (is_short && !exceeds(rows + row * width, columns, job->zero)) lengths[row] = INFINITY;
    }
    for (Size row = count; row % DOUBLES; row++) lengths[row] = 1;
    for (Size row = 0; row < count; row += DOUBLES)
        *(Doubles *)(lengths + row) = 1 / root(*(Doubles *)(lengths + row));
    for (Size row = 0; row < count; row++) {
        FewFloats *y = (FewFloats *)(rows + row * width);
        for (Size v = 0; v <= whole; v++) y[v] = to_floats(widen_32(y[v]) * lengths[row]);
    }
}

INLINE Floats clipped(Floats y, float low, float high) {
    return higher_32(-higher_32(-y, -high - (Floats){0}), low - (Floats){0});
}

/* Write a row's codes, a byte or more for each. What comes back has a bit set after overflow. */
INLINE Bits encode_row(const Encoding *job, const float *row, char *to, int bits) {
    static const int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const float *starts = job->grid, *steps = starts + round_up(job->columns, PADDING);
    Bits faults = {0};
    for (int32_t column = 0, columns = job->columns; column < columns; column += FLOATS) {
        Ints wanted = *(const Ints *)lanes < columns - column;
        Floats y = (Floats)(*(const Ints *)(row + column) & wanted);
        /* These are the bits of 65,520, from which float16 is infinite, and of infinity. */
        faults |= (Bits)(((Ints)y & INT32_MAX) >= (bits == 16 ? 0x477ff000 : 0x7f800000));
        if (bits == 8 || bits == 4)
            y = (y - *(const Floats *)(starts + column)) / *(const Floats *)(steps + column);
        if (bits == 32) *(Floats *)(to + 4 * column) = y;
        if (bits == 16) store_float16(to + 2 * column, y);
        /* A sum of this size has no fraction left, so it rounds to the nearest integer. */
        if (bits == 8) y = (clipped(y, -127, 127) + 0x1.8p23f) - 0x1.8p23f;
        if (bits == 4) y = clipped(y, 0, 15);
        if (bits == 8 || bits == 4) store_int8(to + column, whole_part(y) & (Bits)wanted);
        if (bits == 1) store_int8(to + column, (Bits)(y > 0) & 1);
    }
    return faults;
}

/* Gather the low bits of each eight bytes, in place. */
INLINE void pack_bytes(char *codes, Size columns, int bits) {
    for (Size group = 0; group * 8 < columns; group++) {
        uint64_t eight = ((const LooseLong *)codes)[group];
        if (bits == 1) {
            codes[group] = eight * 0x0102040810204080u >> 56;
        } else {
            eight = (eight | eight >> 4) & 0x00ff00ff00ff00ffu;
            eight = (eight | eight >> 8) & 0x0000ffff0000ffffu;
            ((LooseInt *)codes)[group] = eight | eight >> 16;
        }
    }
}

INLINE Status encode_as(Encoding job, int bits) {
    Size width = round_up(job.columns, PADDING), bytes = (job.columns * bits + 7) / 8;
    Size height = least(TALL, FIRST_CACHE / (4 * width) + 1);
    Bits faults = {0};
    for (Size top = 0; top < job.out.rows; top += height) {
        Size count = least(height, job.out.rows - top);
        float *rows = job.values + top * width;
        if (job.zero >= 0) normalise(&job, rows, count);
        /* Codes overwrite their values, which are longer, so that whole vectors can be stored. */
        for (Size row = 0; row < count; row++) {
            char *codes = (char *)(rows + row * width);
            faults |= encode_row(&job, rows + row * width, codes, bits);
            if (FLOATS < 8 && bits < 8) memset(codes + round_up(job.columns, FLOATS), 0, FLOATS);
        }
        for (Size row = 0; bits < 8 && row < count; row++)
            pack_bytes((char *)(rows + row * width), job.columns, bits);
        for (Size row = 0; row < count; row++)
            memcpy(job.out.cells + (top + row) * job.out.row_stride, rows + row * width, bytes);
    }
    return any(faults) ? NOT_FINITE : DONE;
}

static Status encode(const Encoding *job) {
    switch (job->bits) {
    case 32: return encode_as(*job, 32);
    case 16: return encode_as(*job, 16);
    case 8: return encode_as(*job, 8);
    case 4: return encode_as(*job, 4);
    default: return encode_as(*job, 1);
    }
}
