// Sums over parts of the rows that are the same on every device.
// Twin: gpuboost/backends/numpy/partial_sums.py.
//
// Launch: grid (any), block a multiple of 32.
#include "exact_sum.cu"
#include "prefix.cuh"
#include "runs.cuh"

#define CHUNK 64
#define BLOCK_THREADS 256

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

// Running sums of whole numbers, which may wrap. Each block takes one range, in both kernels.
//   values  double [n]
//   totals  i64 [blocks]
__device__ i64 range_start(i64 n, int block) { return min(((n - 1) / gridDim.x + WARP) / WARP * WARP * block, n); }

extern "C" __global__ void sum_ranges(const double* values, i64 n, i64* totals) {
  u64 sum = 0;
  i64 stop = range_start(n, blockIdx.x + 1);
#pragma unroll 4
  for (i64 i = range_start(n, blockIdx.x) + threadIdx.x; i < stop; i += blockDim.x) sum += (i64)values[i];
  sum = block_sum(sum);
  if (!threadIdx.x) totals[blockIdx.x] = sum;
}

extern "C" __global__ void scan_ranges(const double* __restrict__ values, i64 n, const i64* totals, i64* __restrict__ sums) {
  u64 before = 0;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += blockDim.x) before += totals[block];
  scan_range(range_start(n, blockIdx.x), range_start(n, blockIdx.x + 1), block_sum(before),
             [&](i64 i) { return (u64)(i64)values[i]; }, [&](i64 i, u64, u64 through) { sums[i] = through; });
}

// Running sums within each chunk, first to last. A block stages 32 chunks, and a lane adds up each.
//   values, sums  double [m, n]
//   totals        double [m, n_chunks]
// Launch: grid (n_chunks / 32, m), block 256.
extern "C" __global__ void sum_chunks(const double* __restrict__ values, i64 n, i64 n_chunks, double* sums, double* totals) {
  __shared__ double staged[WARP][CHUNK + 1];
  i64 first = (i64)blockIdx.x * WARP * CHUNK, base = blockIdx.y * n + first, chunk = (i64)blockIdx.x * WARP + threadIdx.x;
#pragma unroll
  for (int k = 0, i = threadIdx.x; k < WARP * CHUNK / BLOCK_THREADS; ++k, i += BLOCK_THREADS)
    staged[i / CHUNK][i % CHUNK] = first + i < n ? values[base + i] : 0;
  __syncthreads();
  if (threadIdx.x < WARP && chunk < n_chunks) {
    double sum = 0;
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) staged[threadIdx.x][i] = sum += staged[threadIdx.x][i];
    totals[blockIdx.y * n_chunks + chunk] = sum;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < WARP * CHUNK && first + i < n; i += BLOCK_THREADS) sums[base + i] = staged[i / CHUNK][i % CHUNK];
}

// carries: the running sums of the chunks' totals. Launch: grid (any, m).
extern "C" __global__ void add_carries(const double* carries, i64 n, i64 n_chunks, double* sums) {
  for (i64 i = CHUNK + thread_id(); i < n; i += thread_count()) sums[blockIdx.y * n + i] += carries[blockIdx.y * n_chunks + i / CHUNK - 1];
}
