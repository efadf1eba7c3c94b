// The narrow types that matrix instructions read.
#pragma once

#include <bit>

#include "interface.h"

namespace emulator {

inline float widen_float16(uint16 x) {
  uint32 sign = uint32(x & 0x8000) << 16, magnitude = x & 0x7FFF;
  if (magnitude >= 0x7C00) return std::bit_cast<float>(sign | 0x7F800000 | magnitude << 13);
  float value = magnitude < 0x400 ? magnitude * 0x1p-24f
                                  : std::bit_cast<float>((magnitude << 13) + (112 << 23));
  return std::bit_cast<float>(sign | std::bit_cast<uint32>(value));
}

// `element` is float16 or bfloat16.
inline float widen(uint16 x, Element element) {
  return element == Element::float16 ? widen_float16(x) : std::bit_cast<float>(uint32(x) << 16);
}

}  // namespace emulator
