// Where a threshold goes between two values. Twin: gpuboost/backends/thresholds.py.
#include "base.cuh"

#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000LL)

__device__ double rounded(double value) { return widen(to_float(value)); }

// The least double that rounds to at least a float above -inf. Twin: widen_thresholds.
__device__ double rounding_border(double single) {
  u32 bits = __float_as_uint(to_float(single));
  double below = widen(__uint_as_float(single > 0 ? bits - 1 : (bits | 1u << 31) + 1));
  double border = (fmax(below, -0x1p128) + fmin(single, 0x1p128)) / 2;
  return rounded(border) < single ? __longlong_as_double(__double_as_longlong(border) + (border > 0 ? 1 : -1)) : border;
}

// NaN if `above` is.
__device__ double midpoint(double below, double above) {
  double middle = below / 2 + above / 2, low = rounded(below), high = rounded(above);
  if (low == below && high == above) middle = rounded(middle);
  if (!(middle > below)) middle = above;
  double first_right = rounded(middle) > low ? rounded(middle) : high;
  return low < high && first_right != middle ? rounding_border(first_right) : middle;
}
