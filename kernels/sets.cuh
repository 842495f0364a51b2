// Categorical splits of a packed forest.
#include "base.cuh"

// Whether a value is a category that the node sends right.
__device__ __noinline__ bool in_set(const i64* offsets, const u32* words, int node, double value) {
  i64 first = offsets[node];
  if (!(value >= 0 && value < 32 * (offsets[node + 1] - first))) return false;
  int category = (int)value;
  return words[first + category / 32] >> category % 32 & 1;
}
