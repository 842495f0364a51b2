// Types and helpers for every kernel. Bare NVRTC has no standard headers.
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef signed char i8;

#define WARP 32
#define ALL_LANES 0xffffffffu
#define POSITIVE_INFINITY __longlong_as_double(0x7ff0000000000000LL)

// CuPy always compiles with -ftz=true, which reads subnormal floats as zero where NumPy does not.
// These instructions leave them alone.
#ifdef __CUDA_ARCH__
__device__ inline double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}
__device__ inline float to_float(double value) {
  float narrow;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(value));
  return narrow;
}
__device__ inline float multiply(float a, float b) {
  float product;
  asm("mul.rn.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
}
__device__ inline bool reaches(float value, float threshold) {
  int result;
  asm("set.ge.s32.f32 %0, %1, %2;" : "=r"(result) : "f"(value), "f"(threshold));
  return result;
}
// __byte_perm, with the mode that it masks out: adding 8 to a selector spreads that byte's top bit.
__device__ inline u32 permute(u32 low, u32 high, u32 selectors) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}
// The compiler would widen a factor that a loop keeps, and then multiply in 64 bits.
__device__ inline u64 wide_product(u32 a, u32 b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}
// These hide where a value came from. Short of registers, the compiler works it out again on every turn of a loop.
__device__ inline void hold(u32& value) { asm volatile("" : "+r"(value)); }
__device__ inline void hold(float& value) { asm volatile("" : "+f"(value)); }
template <class T> __device__ void hold(T*& pointer) { asm volatile("" : "+l"(pointer)); }
#else
template <class T> void hold(T&) {}
inline u64 wide_product(u32 a, u32 b) { return (u64)a * b; }
inline u32 permute(u32 low, u32 high, u32 selectors) {
  u32 bytes = __byte_perm(low, high, selectors);
  for (int i = 0; i < 4; ++i)
    if (selectors >> 4 * i & 8) bytes = (bytes & ~(255u << 8 * i)) | (bytes >> (8 * i + 7) & 1) * 255 << 8 * i;
  return bytes;
}
inline double widen(float value) { return value; }
inline float to_float(double value) { return value; }
inline float multiply(float a, float b) { return a * b; }
inline bool reaches(float value, float threshold) { return value >= threshold; }
#endif
__device__ inline double widen(double value) { return value; }
__device__ inline bool reaches(double value, double threshold) { return value >= threshold; }

__device__ inline int lane_id() { return threadIdx.x % WARP; }
__device__ inline int lanes_before(u32 ballot) { return __popc(ballot & ((1u << lane_id()) - 1)); }
__device__ inline i64 thread_id() { return blockIdx.x * (i64)blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return gridDim.x * (i64)blockDim.x; }

// These three are for normal numbers. bits_of gives frexp's exponent, and inverse takes a power of two.
__device__ inline double power_of_two(int exponent) { return __longlong_as_double((1023LL + exponent) << 52); }
__device__ inline int bits_of(double size) { return size ? (int)(__double_as_longlong(size) >> 52) - 1022 : 0; }
__device__ inline double inverse(double unit) { return __longlong_as_double((2046LL << 52) - __double_as_longlong(unit)); }

__device__ inline void atomic_add(i64* total, i64 term) { atomicAdd((u64*)total, (u64)term); }

// A value of any size as another lane holds it; `shuffle` moves one word.
template <class T, class Shuffle> __device__ T by_words(T value, Shuffle shuffle) {
  int words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < (int)sizeof(T) / 4; ++i) words[i] = shuffle(words[i]);
  memcpy(&value, words, sizeof(T));
  return value;
}
template <class T> __device__ T of_lane(T value, int lane) {
  return by_words(value, [&](int word) { return __shfl_sync(ALL_LANES, word, lane); });
}

// The sum over this lane and those below it, in steps of `spacing`. The whole warp must call.
template <class T> __device__ T warp_prefix(T value, int spacing = 1) {
#pragma unroll
  for (int distance = spacing; distance < WARP; distance *= 2) {
    T below = by_words(value, [&](int word) { return __shfl_up_sync(ALL_LANES, word, distance); });
    if (lane_id() >= distance) value = value + below;
  }
  return value;
}

// Every lane gets the result.
template <class T, class Combine> __device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = WARP / 2; distance; distance /= 2)
    value = combine(value, by_words(value, [&](int word) { return __shfl_xor_sync(ALL_LANES, word, distance); }));
  return value;
}

template <class T> __device__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

// Each warp's `value`, in the lane of its number, and `rest` in the other lanes. The whole block must call.
template <class T> __device__ T across_warps(T value, T rest) {
  __shared__ T of_warps[WARP];
  __syncthreads();  // An earlier call may still be reading.
  if (lane_id() == WARP - 1) of_warps[threadIdx.x / WARP] = value;
  __syncthreads();
  return lane_id() < (int)blockDim.x / WARP ? of_warps[lane_id()] : rest;
}

template <class T, class Combine> __device__ T block_reduce(T value, T neutral, Combine combine) {
  value = warp_reduce(value, combine);
  return blockDim.x == WARP ? value : warp_reduce(across_warps(value, neutral), combine);
}

template <class T> __device__ T block_sum(T value) {
  return block_reduce(value, T{}, [](T a, T b) { return a + b; });
}

// The sum over this thread and those below it, plus `carry`, which then grows by the block's total.
template <class T> __device__ T block_prefix(T value, T& carry) {
  T prefix = warp_prefix(value), before = carry;
  if (blockDim.x == WARP) {
    carry = carry + of_lane(prefix, WARP - 1);
    return before + prefix;
  }
  T total = across_warps(prefix, T{}), running = warp_prefix(total);
  carry = carry + of_lane(running, WARP - 1);
  return before + prefix + of_lane(running - total, threadIdx.x / WARP);
}

// Whether the calling thread's block is the last of `count` to get here; it then sees what they all
// wrote before a barrier of their own. `arrivals` starts at 0 and is left so.
__device__ inline bool arrives_last(int* arrivals, int count) {
  __threadfence();
  if (atomicAdd(arrivals, 1) < count - 1) return false;
  *arrivals = 0;
  __threadfence();
  return true;
}
