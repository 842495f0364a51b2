// What sorting.cu sorts. A key is an integer that rises with its number, and is all ones for NaN.
#include "base.cuh"

__device__ inline u32 key_of(float value) {
  u32 bits = __float_as_uint(value), size = bits << 1;
  return size > 0xff000000u ? ~0u : bits >> 31 && size ? ~bits : bits | 1u << 31;  // Both zeros get one key.
}
__device__ inline u64 key_of(double value) {
  u64 bits = __double_as_longlong(value), size = bits << 1;
  return size > 0xffeULL << 52 ? ~0ULL : bits >> 63 && size ? ~bits : bits | 1ULL << 63;
}
__device__ inline double value_of(u32 key) { return widen(__uint_as_float(key >> 31 ? key ^ 1u << 31 : ~key)); }
__device__ inline double value_of(u64 key) { return __longlong_as_double(key >> 63 ? key ^ 1ULL << 63 : ~key); }

template <class Key> struct Bare {
  Key key;
  __device__ bool operator<(Bare other) const { return key < other.key; }
};

struct alignas(16) Tagged {
  u64 key;
  u32 group;  // Orders before the key.
  u32 tag;
  __device__ bool operator<(Tagged other) const { return group == other.group ? key < other.key : group < other.group; }
};
