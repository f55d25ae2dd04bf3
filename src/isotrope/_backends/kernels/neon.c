/* The kernels for NEON: 32 registers of 16 bytes. EMULATE_NEON builds them anywhere, for tests. */
#include "kernels.h"

#if defined(__aarch64__) || defined(EMULATE_NEON)
#ifdef EMULATE_NEON
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/arm/neon.h>
#else
#include <arm_neon.h>
#endif

#define VARIANT neon
#define NAME "neon"
#define VECTOR_BYTES 16
#define TILE_ROWS 4
#include "vectors.h"

INLINE Doubles add_product_64(Doubles sum, Doubles a, Doubles b) {
    return (Doubles)vfmaq_f64((float64x2_t)sum, (float64x2_t)a, (float64x2_t)b);
}
INLINE Floats add_product_32(Floats sum, Floats a, Floats b) {
    return (Floats)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}
INLINE Ints add_product_16(Ints sum, Ints a, Ints b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    int32x4_t high = vmull_high_s16((int16x8_t)a, (int16x8_t)b);
    return (Ints)((Bits)sum + (Bits)vpaddq_s32(low, high));
}
INLINE Doubles widen_32(FewFloats a) { return __builtin_convertvector(a, Doubles); }
INLINE Doubles widen_16(FewInts a) { return __builtin_convertvector(a, Doubles); }
INLINE FewFloats to_floats(Doubles a) { return __builtin_convertvector(a, FewFloats); }
INLINE Bits whole_part(Floats a) { return (Bits)vcvtq_s32_f32((float32x4_t)a); }
INLINE Doubles lower(Doubles a, Doubles b) {
    return (Doubles)vminnmq_f64((float64x2_t)a, (float64x2_t)b);
}
INLINE Doubles higher(Doubles a, Doubles b) {
    return (Doubles)vmaxnmq_f64((float64x2_t)a, (float64x2_t)b);
}
INLINE Floats higher_32(Floats a, Floats b) {
    return (Floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}
INLINE double total(Doubles a) { return a[0] + a[1]; }
INLINE void zip(Doubles *to, Doubles a, Doubles b) {
    to[0] = (Doubles){a[0], b[0]};
    to[1] = (Doubles){a[1], b[1]};
}
INLINE FewFloats load_float16(const char *from) {
    float16x4_t halves;
    memset(&halves, 0, sizeof halves);
    memcpy(&halves, from, 4);
    Floats floats = (Floats)vcvt_f32_f16(halves);
    return (FewFloats){floats[0], floats[1]};
}
INLINE FewInts load_uint16(const char *from) {
    uint32_t both = *(const LooseInt *)from;
    return (FewInts){both & 0xffff, both >> 16};
}
INLINE FewInts load_uint8(const char *from) {
    return (FewInts){(uint8_t)from[0], (uint8_t)from[1]};
}
INLINE FewInts load_int8(const char *from) { return (FewInts){(int8_t)from[0], (int8_t)from[1]}; }
INLINE void store_float16(char *to, Floats a) {
    float16x4_t halves = vcvt_f16_f32((float32x4_t)a);
    memcpy(to, &halves, sizeof halves);
}

#include "variant.h"
#endif
