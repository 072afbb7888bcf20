#pragma once

#include <bit>
#include <cstdint>

// Stands in for CUDA's bfloat16. It only converts, so a kernel cannot compute in it by accident.
class __nv_bfloat16 {
 public:
  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    const uint32_t to_nearest_even = 0x7fff + (bits >> 16 & 1);
    bits_ = is_nan ? 0x7fff : (bits + to_nearest_even) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

struct __nv_bfloat162 {
  __nv_bfloat16 x, y;
};
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {__nv_bfloat16(x), __nv_bfloat16(y)};
}
