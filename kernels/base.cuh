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
__device__ inline void prefetch(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }
#else
inline void prefetch(const void* address) { (void)*(const volatile char*)address; }
inline double widen(float value) { return value; }
inline float to_float(double value) { return value; }
inline float multiply(float a, float b) { return a * b; }
inline bool reaches(float value, float threshold) { return value >= threshold; }
#endif
__device__ inline double widen(double value) { return value; }
__device__ inline bool reaches(double value, double threshold) { return value >= threshold; }

__device__ inline int lane_id() { return threadIdx.x % WARP; }
__device__ inline i64 thread_id() { return blockIdx.x * (i64)blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return gridDim.x * (i64)blockDim.x; }

__device__ inline void atomic_add(i64* total, i64 term) { atomicAdd((u64*)total, (u64)term); }

// The sum over this lane and those below it. The whole warp must call.
template <class T> __device__ T warp_prefix(T value) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    T below = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_id() >= distance) value += below;
  }
  return value;
}

template <class T> __device__ T warp_sum(T value) {
#pragma unroll
  for (int distance = WARP / 2; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

// The sum over this thread and those below it, plus `carry`, which then grows by the block's total.
// The whole block must call.
__device__ inline int block_prefix(int value, int& carry) {
  __shared__ int warp_totals[WARP];
  int warp = threadIdx.x / WARP, prefix = warp_prefix(value);
  __syncthreads();  // An earlier call may still be reading the totals.
  if (lane_id() == WARP - 1) warp_totals[warp] = prefix;
  __syncthreads();
  int total = lane_id() < (int)blockDim.x / WARP ? warp_totals[lane_id()] : 0, running = warp_prefix(total);
  prefix += carry + __shfl_sync(ALL_LANES, running - total, warp);
  carry += __shfl_sync(ALL_LANES, running, WARP - 1);
  return prefix;
}
