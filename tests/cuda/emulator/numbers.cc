// Conversions between floating types, rounded as PTX's cvt rounds them.
#include "numbers.h"

#include <cmath>

namespace emulator {
namespace {

constexpr uint16 CANONICAL_NAN = 0x7FFF;

uint32 shift_to_nearest_even(uint32 bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

}  // namespace

float from_float16(uint16 x) { return widen_float16(x); }

uint16 to_float16(float x) {
  if (std::isnan(x)) return CANONICAL_NAN;
  uint16 sign = std::signbit(x) << 15;
  float magnitude = std::fabs(x);
  if (magnitude >= 0x1p16f) return sign | 0x7C00;
  if (magnitude < 0x1p-14f) return sign | uint16(std::rint(magnitude * 0x1p24f));
  return sign | shift_to_nearest_even(std::bit_cast<uint32>(magnitude) - (112 << 23), 13);
}

uint16 to_bfloat16(float x) {
  return std::isnan(x) ? CANONICAL_NAN : shift_to_nearest_even(std::bit_cast<uint32>(x), 16);
}

// Ties go away from zero.
uint32 to_tf32(uint32 x) {
  return (std::isnan(std::bit_cast<float>(x)) ? 0x7FFFFFFF : x + 0x1000) & ~0x1FFFu;
}

}  // namespace emulator
