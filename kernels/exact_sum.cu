// Sums of double [m, n] along n that do not depend on the order of terms.
// Twin: gpuboost/backends/numpy/exact_sum.py.
//
// Launch: grid (any, up to m), block a multiple of 32. The caller zeroes peaks and limbs.
#include "base.cuh"

#define LIMB_BITS 30
#define LEAST_EXPONENT -960
#define TOGETHER 8

__device__ double scale_for(double peak) {
  int exponent;
  frexp(peak, &exponent);
  return ldexp(1.0, LIMB_BITS - max(exponent, LEAST_EXPONENT));
}

// Calls `use` with this thread's terms, and with some zeros. Several loads are under way at once.
template <class Use> __device__ void for_terms(const double* values, i64 n, Use use) {
  for (i64 first = thread_id(); first < n; first += TOGETHER * thread_count()) {
    double terms[TOGETHER];
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) terms[j] = first + j * thread_count() < n ? values[first + j * thread_count()] : 0;
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) use(terms[j]);
  }
}

// peaks [m]: the bits of the largest magnitude, which order like it, with NaN last.
extern "C" __global__ void find_peaks(const double* values, int m, i64 n, i64* peaks) {
  for (int row = blockIdx.y; row < m; row += gridDim.y) {
    i64 peak = 0;
    for_terms(values + row * n, n, [&](double term) { peak = max(peak, __double_as_longlong(term) & 0x7fffffffffffffffLL); });
    peak = warp_reduce(peak, [](i64 a, i64 b) { return max(a, b); });
    if (!lane_id() && peak) atomicMax(peaks + row, peak);
  }
}

// limbs [m, 2]
extern "C" __global__ void add_limbs(const double* values, int m, i64 n, const i64* peaks, i64* limbs) {
  for (int row = blockIdx.y; row < m; row += gridDim.y) {
    double peak = __longlong_as_double(peaks[row]);
    if (!(peak < POSITIVE_INFINITY)) continue;
    double scale = scale_for(peak);
    i64 high = 0, low = 0;
    for_terms(values + row * n, n, [&](double term) {
      double scaled = term * scale, whole = rint(scaled);
      high += (i64)whole;
      low += (i64)rint((scaled - whole) * (1 << LIMB_BITS));
    });
    high = warp_sum(high);
    low = warp_sum(low);
    if (!lane_id()) {
      atomic_add(limbs + 2 * row, high);
      atomic_add(limbs + 2 * row + 1, low);
    }
  }
}

extern "C" __global__ void join_limbs(int m, const i64* peaks, const i64* limbs, double* totals) {
  for (i64 row = thread_id(); row < m; row += thread_count()) {
    double peak = __longlong_as_double(peaks[row]);
    double scaled = limbs[2 * row] + limbs[2 * row + 1] * (1.0 / (1 << LIMB_BITS));
    totals[row] = peak < POSITIVE_INFINITY ? scaled / scale_for(peak) : peak;
  }
}
