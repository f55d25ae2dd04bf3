/* The operations of AVX2 and AVX-512. WHOLE and HALF name those on a vector and on half of one. */
#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define COMPILE_FOR(features)                                                                      \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#else
#define COMPILE_FOR(features) PRAGMA(GCC target(features))
#endif
COMPILE_FOR(FEATURES)

#include "vectors.h"

/* The intrinsics' own types for integers. */
typedef long long Integers __attribute__((vector_size(VECTOR_BYTES)));
typedef long long FewIntegers __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE Doubles add_product_64(Doubles c, Doubles a, Doubles b) { return WHOLE(fmadd_pd)(a, b, c); }
INLINE Floats add_product_32(Floats c, Floats a, Floats b) { return WHOLE(fmadd_ps)(a, b, c); }
INLINE Doubles widen_32(FewFloats a) { return WHOLE(cvtps_pd)(a); }
INLINE Doubles widen_16(FewInts a) { return WHOLE(cvtepi32_pd)((FewIntegers)a); }
INLINE FewFloats to_floats(Doubles a) { return WHOLE(cvtpd_ps)(a); }
INLINE Bits whole_part(Floats a) { return (Bits)WHOLE(cvttps_epi32)(a); }
INLINE Doubles lower(Doubles a, Doubles b) { return WHOLE(min_pd)(a, b); }
INLINE Doubles higher(Doubles a, Doubles b) { return WHOLE(max_pd)(a, b); }
INLINE Floats higher_32(Floats a, Floats b) { return WHOLE(max_ps)(a, b); }
INLINE __m128i load(const char *from, int bytes) {
    if (bytes == 4) return _mm_cvtsi32_si128(*(const LooseInt *)from);
    return bytes == 8 ? _mm_loadu_si64(from) : _mm_loadu_si128((const void *)from);
}
INLINE FewFloats load_float16(const char *at) { return HALF(cvtph_ps)(load(at, 2 * DOUBLES)); }
INLINE FewInts load_uint16(const char *at) {
    return (FewInts)HALF(cvtepu16_epi32)(load(at, 2 * DOUBLES));
}
INLINE FewInts load_uint8(const char *a) { return (FewInts)HALF(cvtepu8_epi32)(load(a, DOUBLES)); }
INLINE FewInts load_int8(const char *a) { return (FewInts)HALF(cvtepi8_epi32)(load(a, DOUBLES)); }
INLINE void store_float16(char *to, Floats a) {
    *(FewInts *)to = (FewInts)WHOLE(cvtps_ph)(a, _MM_FROUND_TO_NEAREST_INT);
}

#if VECTOR_BYTES == 64
INLINE Ints add_product_16(Ints c, Ints a, Ints b) {
    return (Ints)_mm512_dpwssd_epi32((Integers)c, (Integers)a, (Integers)b);
}
INLINE double total(Doubles a) { return _mm512_reduce_add_pd(a); }
INLINE void zip(Doubles *to, Doubles a, Doubles b) {
    to[0] = _mm512_permutex2var_pd(a, (Integers){0, 8, 1, 9, 2, 10, 3, 11}, b);
    to[1] = _mm512_permutex2var_pd(a, (Integers){4, 12, 5, 13, 6, 14, 7, 15}, b);
}
#else
INLINE Ints add_product_16(Ints c, Ints a, Ints b) {
    return (Ints)((Bits)c + (Bits)_mm256_madd_epi16((Integers)a, (Integers)b));
}
INLINE double total(Doubles a) { return (a[0] + a[2]) + (a[1] + a[3]); }
INLINE void zip(Doubles *to, Doubles a, Doubles b) {
    __m256d even = _mm256_unpacklo_pd(a, b), odd = _mm256_unpackhi_pd(a, b);
    to[0] = _mm256_permute2f128_pd(even, odd, 0x20);
    to[1] = _mm256_permute2f128_pd(even, odd, 0x31);
}
#endif

#include "variant.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
