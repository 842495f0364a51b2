// Sums over parts of the rows that are the same on every device.
// Twin: gpuboost/backends/numpy/partial_sums.py.
//
// Launch: grid (any), block a multiple of 32.
#include "exact_sum.cu"
#include "runs.cuh"

#define CHUNK 64

// exact_sum.cu's first two steps, for each group of rows. The caller zeroes peaks and limbs.
//   values  double [n]
//   group   int [n]
//   peaks   i64 [n_groups]
//   limbs   i64 [n_groups, 2]
extern "C" __global__ void find_group_peaks(const double* values, const int* group, i64 n, i64* peaks) {
  for (i64 i = thread_id(); i < n; i += thread_count()) {
    i64 size = __double_as_longlong(values[i]) & 0x7fffffffffffffffLL;
    if (size > peaks[group[i]]) atomicMax(peaks + group[i], size);  // A stale peak is only lower.
  }
}

extern "C" __global__ void add_group_limbs(
    const double* values, const int* group, i64 n, const i64* peaks, i64* limbs) {
  for (i64 i = thread_id(); i - lane_id() < n; i += thread_count()) {
    i64 own = group[min(i, n - 1)];
    double peak = __longlong_as_double(peaks[own]);
    double scaled = i < n && peak < POSITIVE_INFINITY ? values[i] * scale_for(peak) : 0, whole = rint(scaled);
    Run run = find_run(own);
    add_run(run, limbs + 2 * own, (i64)whole);
    add_run(run, limbs + 2 * own + 1, (i64)rint((scaled - whole) * (1 << LIMB_BITS)));
  }
}

// Running sums within each chunk, first to last.
//   values, sums  double [m, n]
//   totals        double [m, n_chunks]
extern "C" __global__ void sum_chunks(const double* values, int m, i64 n, i64 n_chunks, double* sums, double* totals) {
  for (i64 chunk = thread_id(); chunk < m * n_chunks; chunk += thread_count()) {
    i64 base = chunk / n_chunks * n, start = chunk % n_chunks * CHUNK;
    double sum = 0;
    for (i64 i = start; i < min(start + CHUNK, n); ++i) sums[base + i] = sum += values[base + i];
    totals[chunk] = sum;
  }
}

// carries: the running sums of the chunks' totals.
extern "C" __global__ void add_carries(const double* carries, int m, i64 n, i64 n_chunks, double* sums) {
  for (i64 i = thread_id(); i < m * n; i += thread_count())
    if (i % n >= CHUNK) sums[i] += carries[i / n * n_chunks + i % n / CHUNK - 1];
}
