/* Unit length and quantisation of float32 outputs, as quantise.py defines them. */

INLINE Ints within(Size count) {
    static const int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const Ints *)lanes < (int32_t)count;
}

/* Return what a row must be multiplied by, to have unit length. */
INLINE float unit_scale(float *row, Size columns, double zero) {
    Floats squares = {0};
    for (Size column = 0; column < columns; column += FLOATS) {
        Floats y = (Floats)(*(const Ints *)(row + column) & within(columns - column));
        squares += y * y;
    }
    double sum = sum_of_32(squares), peak = 0;
    if (sum > 1e-30 + 2 * columns * zero * zero && sum < 1e30) return 1 / sqrtf(sum);
    /* No squares overflow or vanish in float64. The scale may not fit, so it is applied here. */
    sum = 0;
    for (Size i = 0; i < columns; i++)
        sum += (double)row[i] * row[i], peak = fabs(row[i]) > peak ? fabs(row[i]) : peak;
    for (Size i = 0; i < columns; i++) row[i] *= peak > zero ? 1 / sqrt(sum) : 0;
    return 1;
}

INLINE void store_int8(char *to, Bits a) {
    typedef uint16_t Shorts VECTOR(2 * FLOATS);
    typedef uint8_t Bytes VECTOR(FLOATS);
    *(Bytes *)to = __builtin_convertvector(__builtin_convertvector(a, Shorts), Bytes);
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
        /* A sum of this size has no fraction left, so its last byte is the nearest integer. */
        if (bits == 8) store_int8(to + column, (Bits)(clipped(y, -127, 127) + 0x1.8p23f));
        if (bits == 4) store_int8(to + column, whole_part(clipped(y, 0, 15)) & (Bits)wanted);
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

/* Codes are written as whole vectors, so they replace values that are done with, and then move. */
INLINE Status encode_as(Encoding job, int bits) {
    Size width = round_up(job.columns, PADDING), bytes = (job.columns * bits + 7) / 8;
    Bits faults = {0};
    for (Size top = 0; top < job.rows; top += TALL) {
        Size count = least(TALL, job.rows - top);
        float *y = job.values + top * width, scales[TALL]; /* all first, since roots are slow */
        for (Size row = 0; row < count; row++)
            scales[row] = job.zero < 0 ? 1 : unit_scale(y + row * width, job.columns, job.zero);
        for (Size row = 0; row < count; row++) {
            char *to = (char *)job.values + (top + row) * bytes;
            faults |= encode_row(&job, y + row * width, scales[row], to, bits);
            if (bits < 8) pack_bytes(to, job.columns, bits);
        }
    }
    memcpy(job.out, job.values, job.rows * bytes);
    return any(faults) ? OUT_OF_RANGE : DONE;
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
