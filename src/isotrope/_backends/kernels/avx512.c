/* The kernels for AVX-512 with VNNI: 32 registers of 64 bytes. */
#include "kernels.h"

#ifdef HAS_X86
#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(                                                                      \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c"))),             \
    apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c")
#endif

#define VARIANT avx512
#define VECTOR_BYTES 64
#define TILE_ROWS 8
#include "vectors.h"

INLINE Doubles add_product_64(Doubles sum, Doubles a, Doubles b) {
    return _mm512_fmadd_pd(a, b, sum);
}
INLINE Floats add_product_32(Floats sum, Floats a, Floats b) { return _mm512_fmadd_ps(a, b, sum); }
INLINE Ints add_product_16(Ints sum, Ints a, Ints b) {
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}
INLINE Doubles widen_32(FewFloats a) { return _mm512_cvtps_pd(a); }
INLINE Doubles widen_16(FewInts a) { return _mm512_cvtepi32_pd((__m256i)a); }
INLINE FewFloats to_floats(Doubles a) { return _mm512_cvtpd_ps(a); }
INLINE Bits whole_part(Floats a) { return (Bits)_mm512_cvttps_epi32(a); }
INLINE Doubles lower(Doubles a, Doubles b) { return _mm512_min_pd(a, b); }
INLINE Doubles higher(Doubles a, Doubles b) { return _mm512_max_pd(a, b); }
INLINE Floats higher_32(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Doubles root(Doubles a) { return _mm512_sqrt_pd(a); }
INLINE double total(Doubles a) { return _mm512_reduce_add_pd(a); }
INLINE void zip(Doubles *to, Doubles a, Doubles b) {
    to[0] = _mm512_permutex2var_pd(a, (__m512i){0, 8, 1, 9, 2, 10, 3, 11}, b);
    to[1] = _mm512_permutex2var_pd(a, (__m512i){4, 12, 5, 13, 6, 14, 7, 15}, b);
}
INLINE FewFloats load_float16(const char *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}
INLINE FewInts load_uint16(const char *from) {
    return (FewInts)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}
INLINE FewInts load_uint8(const char *from) {
    return (FewInts)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}
INLINE FewInts load_int8(const char *from) {
    return (FewInts)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}
INLINE void store_float16(char *to, Floats a) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
INLINE void store_int8(char *to, Bits a) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)a));
}
INLINE void store_part(char *to, Bits vector, Size bytes) {
    _mm512_mask_storeu_epi32(to, (1u << bytes / 4) - 1, (__m512i)vector);
}

#include "variant.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
