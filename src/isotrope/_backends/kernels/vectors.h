/* Vectors of VECTOR_BYTES, on which the compiler gives us arithmetic, shifts and comparisons.
 * x86.h and neon.c each add the few operations that it does not. Their `lower` and `higher` give
 * the second operand where the first is NaN. */
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline)) /* for loops that need every register */
#ifdef __SANITIZE_ADDRESS__
#define UNROLLED /* checked loops are slow to compile when unrolled */
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define EACH(index, count) UNROLLED for (int index = 0; index < count; index++)
/* Call a function that is compiled once for each `count` of vectors, its last argument. */
#define UP_TO_3(count, call, ...)                                                                  \
    (count == 1 ? call(__VA_ARGS__, 1) : count == 2 ? call(__VA_ARGS__, 2) : call(__VA_ARGS__, 3))
#define UP_TO_4_OR_8(count, call, ...)                                                             \
    (count == 8   ? call(__VA_ARGS__, 8)                                                           \
     : count == 4 ? call(__VA_ARGS__, 4)                                                           \
                  : UP_TO_3(count, call, __VA_ARGS__))
#define LOOSE __attribute__((aligned(1), may_alias)) /* may lie at any address */
#define VECTOR(bytes) __attribute__((vector_size(bytes))) LOOSE

typedef double Doubles VECTOR(VECTOR_BYTES);
typedef float Floats VECTOR(VECTOR_BYTES);
typedef int64_t Longs VECTOR(VECTOR_BYTES);
typedef int32_t Ints VECTOR(VECTOR_BYTES);
typedef uint32_t Bits VECTOR(VECTOR_BYTES);
/* As many lanes as Doubles. */
typedef float FewFloats VECTOR(VECTOR_BYTES / 2);
typedef int32_t FewInts VECTOR(VECTOR_BYTES / 2);
typedef uint32_t FewBits VECTOR(VECTOR_BYTES / 2);
typedef double LooseDouble LOOSE;
typedef float LooseFloat LOOSE;
typedef int64_t LooseLong LOOSE;
typedef int32_t LooseInt LOOSE;

enum { DOUBLES = VECTOR_BYTES / 8, FLOATS = VECTOR_BYTES / 4 };

INLINE bool any(Bits bits) {
    uint32_t all = 0;
    EACH (lane, FLOATS) all |= bits[lane];
    return all;
}

/* Store fewer bytes than a vector has, in pieces of fixed size, which need no call. */
INLINE void store_part(char *to, Bits vector, Size bytes) {
    const char *from = (const char *)&vector;
    UNROLLED for (Size piece = VECTOR_BYTES / 2; piece >= 4; piece /= 2) {
        if (bytes & piece) {
            memcpy(to, from, piece);
            to += piece, from += piece;
        }
    }
}
