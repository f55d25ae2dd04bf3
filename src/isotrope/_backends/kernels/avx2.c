/* The kernels for AVX2 with FMA and F16C: 16 registers of 32 bytes. */
#include "kernels.h"

#ifdef HAS_X86
#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define VARIANT avx2
#define VECTOR_BYTES 32
#define TILE_ROWS 4
#include "vectors.h"

INLINE Doubles add_product_64(Doubles sum, Doubles a, Doubles b) {
    return _mm256_fmadd_pd(a, b, sum);
}
INLINE Floats add_product_32(Floats sum, Floats a, Floats b) { return _mm256_fmadd_ps(a, b, sum); }
INLINE Ints add_product_16(Ints sum, Ints a, Ints b) {
    return (Ints)((Bits)sum + (Bits)_mm256_madd_epi16((__m256i)a, (__m256i)b));
}
INLINE Doubles widen_32(FewFloats a) { return _mm256_cvtps_pd(a); }
INLINE Doubles widen_16(FewInts a) { return _mm256_cvtepi32_pd((__m128i)a); }
INLINE FewFloats to_floats(Doubles a) { return _mm256_cvtpd_ps(a); }
INLINE Bits whole_part(Floats a) { return (Bits)_mm256_cvttps_epi32(a); }
INLINE Doubles lower(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
INLINE Doubles higher(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
INLINE Floats higher_32(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Doubles root(Doubles a) { return _mm256_sqrt_pd(a); }
INLINE double total(Doubles a) { return (a[0] + a[2]) + (a[1] + a[3]); }
INLINE void zip(Doubles *to, Doubles a, Doubles b) {
    __m256d even = _mm256_unpacklo_pd(a, b), odd = _mm256_unpackhi_pd(a, b);
    to[0] = _mm256_permute2f128_pd(even, odd, 0x20);
    to[1] = _mm256_permute2f128_pd(even, odd, 0x31);
}
INLINE FewFloats load_float16(const char *from) { return _mm_cvtph_ps(_mm_loadu_si64(from)); }
INLINE FewInts load_uint16(const char *from) {
    return (FewInts)_mm_cvtepu16_epi32(_mm_loadu_si64(from));
}
INLINE FewInts load_uint8(const char *from) {
    return (FewInts)_mm_cvtepu8_epi32(_mm_cvtsi32_si128(*(const LooseInt *)from));
}
INLINE FewInts load_int8(const char *from) {
    return (FewInts)_mm_cvtepi8_epi32(_mm_cvtsi32_si128(*(const LooseInt *)from));
}
INLINE void store_float16(char *to, Floats a) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
INLINE void store_int8(char *to, Bits a) {
    __m128i upper = _mm256_extracti128_si256((__m256i)a, 1);
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)a), upper);
    _mm_storeu_si64(to, _mm_packs_epi16(shorts, shorts));
}
/* AMD's processors are slow at AVX2's masked store. */
#define store_part store_in_pieces

#include "variant.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
