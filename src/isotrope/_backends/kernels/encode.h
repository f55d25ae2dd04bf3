/* Unit length and quantisation of float32 outputs, as quantise.py defines them. */

INLINE Ints within(Size count) {
    static const int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const Ints *)lanes < (int32_t)count;
}

/* Give a row unit length in place, and return that. No squares overflow or vanish in float64. */
static float normalise_in_float64(float *row, Size columns, double zero) {
    double squares = 0, peak = 0;
    for (Size i = 0; i < columns; i++)
        squares += (double)row[i] * row[i], peak = fabs(row[i]) > peak ? fabs(row[i]) : peak;
    double scale = peak > zero ? 1 / root(squares - (Doubles){0})[0] : 0;
    for (Size i = 0; i < columns; i++) row[i] *= scale;
    return 1;
}

/* Find what each row must be multiplied by, to have unit length. */
INLINE void find_scales(const Encoding *job, float *rows, Size count, double *scales) {
    Size columns = job->columns, width = round_up(columns, PADDING), whole = (columns - 1) / FLOATS;
    Ints in_last = within(columns - whole * FLOATS);
    double shortest = 1e-30 + 2 * columns * job->zero * job->zero;
    for (Size row = 0; row < count; row++) {
        const Floats *y = (const Floats *)(rows + row * width);
        Floats last = (Floats)((Ints)y[whole] & in_last), squares = last * last;
        for (Size v = 0; v < whole; v++) squares += y[v] * y[v];
        double sum = sum_of_32(squares);
        if (sum > shortest && sum < 1e30) scales[row] = sum;
        else scales[row] = normalise_in_float64(rows + row * width, columns, job->zero);
    }
    for (Size row = 0; row < count; row += DOUBLES)
        *(Doubles *)(scales + row) = 1 / root(*(Doubles *)(scales + row));
}

INLINE Floats clipped(Floats y, float low, float high) {
    return higher_32(-higher_32(-y, -high - (Floats){0}), low - (Floats){0});
}

/* Write a row's codes, a byte or more for each. What comes back has a bit set after overflow. */
INLINE Bits encode_row(const Encoding *job, const float *row, float scale, char *to, int bits) {
    const float *starts = job->grid, *steps = starts + round_up(job->columns, PADDING);
    Bits faults = {0};
    for (Size column = 0; column < round_up(job->columns, most(8, FLOATS)); column += FLOATS) {
        Ints wanted = within(job->columns - column);
        Floats y = (Floats)(*(const Ints *)(row + column) & wanted) * scale;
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

/* Gather the low bits of each eight bytes. */
INLINE void pack_bytes(const char *codes, Size columns, char *to, int bits) {
    for (Size group = 0; group * 8 < columns; group++) {
        uint64_t eight = ((const LooseLong *)codes)[group];
        if (bits == 1) {
            to[group] = eight * 0x0102040810204080u >> 56;
        } else {
            eight = (eight | eight >> 4) & 0x00ff00ff00ff00ffu;
            eight = (eight | eight >> 8) & 0x0000ffff0000ffffu;
            ((LooseInt *)to)[group] = eight | eight >> 16;
        }
    }
}

INLINE Status encode_as(Encoding job, int bits) {
    Size width = round_up(job.columns, PADDING), bytes = (job.columns * bits + 7) / 8;
    Size height = least(TALL, FIRST_CACHE / (4 * width) + 1);
    /* Whole vectors run on into the next rows. Where there are none, codes replace their values. */
    Size direct = job.out.row_stride == bytes ? job.out.rows - width * bits / 8 / bytes : 0;
    double scales[TALL];
    for (Size row = 0; row < TALL; row++) scales[row] = 1;
    Bits faults = {0};
    for (Size top = 0; top < job.out.rows; top += height) {
        Size count = least(height, job.out.rows - top);
        if (job.zero >= 0) find_scales(&job, job.values + top * width, count, scales);
        for (Size row = top; row < top + count; row++) {
            float *y = job.values + row * width;
            char *out = job.out.cells + row * job.out.row_stride;
            char *to = row < direct ? out : (char *)y;
            faults |= encode_row(&job, y, scales[row - top], bits < 8 ? (char *)y : to, bits);
            if (bits < 8) pack_bytes((char *)y, job.columns, to, bits);
            if (to != out) memcpy(out, to, bytes);
        }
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
