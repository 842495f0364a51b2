// Draws each tree's rows into trees.gradients. Twin: gpuboost/backends/numpy/sample_rows.py.
//
// Layout
//   gradients  float2 [outputs, n_rows]
//   sources    int2 [n_trees]             a tree's first output, and its row of weights
//   limits     double [n_trees]           null for uniform sampling
//   weights    double [models, n_rows]    or null
//   buckets    Sums [n_trees, 2048]       rows, and the sum of their next 8 bits; zero between trees
#include "hashing.cuh"
#include "state.cuh"

#define BUCKETS 2048  // By the exponent and first 3 bits of a row's importance as a float.

__device__ double importance_of(const Trees& trees, const float2* pairs, i64 row) {
  double squares = 0;
  for (int channel = 0; channel < trees.leaf_size; ++channel) {
    double g = widen(pairs[channel * trees.n_rows + row].x), h = widen(pairs[channel * trees.n_rows + row].y);
    squares += g * g + 0.1 * h * h;
  }
  return sqrt(squares);
}

// Launch: grid (any, n_trees), with fewer than 2^24 rows a block.
extern "C" __global__ void count_importance(Trees trees, const float2* gradients, const int2* sources, Sums* buckets) {
  __shared__ u32 counts[BUCKETS], fractions[BUCKETS];
  for (int i = threadIdx.x; i < BUCKETS; i += blockDim.x) counts[i] = fractions[i] = 0;
  __syncthreads();
  const float2* pairs = gradients + sources[blockIdx.y].x * trees.n_rows;
  for (i64 row = thread_id(); row < trees.n_rows; row += thread_count())
    if (u32 bits = __float_as_uint(to_float(importance_of(trees, pairs, row))) & 0x7fffffff) {
      atomicAdd(counts + (bits >> 20), 1u);
      atomicAdd(fractions + (bits >> 20), bits >> 12 & 255);
    }
  __syncthreads();
  for (int i = threadIdx.x; i < BUCKETS; i += blockDim.x)
    if (counts[i]) atomic_add(buckets + blockIdx.y * BUCKETS + i, Sums{counts[i], fractions[i]});
}

// wanted double [models]. Launch: grid (n_trees), block 256.
extern "C" __global__ void find_limits(Sums* buckets, const int2* sources, const double* wanted, double* limits) {
  const int RUN = BUCKETS / 256;
  Sums* own = buckets + blockIdx.x * BUCKETS + threadIdx.x * RUN;
  Sums run[RUN], total = {0, 0};  // Rows, and their importance in units.
  double masses[RUN], largest = 0, goal = wanted[sources[blockIdx.x].y], limit = POSITIVE_INFINITY;
#pragma unroll
  for (int j = 0; j < RUN; ++j) run[j] = own[j];
#pragma unroll
  for (int j = 0; j < RUN; ++j) {
    own[j] = {0, 0};
    masses[j] = (run[j].g * (2048 + 256 * j) + run[j].h) * power_of_two((int)threadIdx.x - 127 - 11);
    largest = fmax(largest, masses[j]);
  }
  largest = block_reduce(largest, 0.0, [](double a, double b) { return fmax(a, b); });
  double unit = power_of_two(bits_of(largest) - 50);
#pragma unroll
  for (int j = 0; j < RUN; ++j) total = total + (run[j] = {run[j].g, (i64)ceil(masses[j] * inverse(unit))});
  Sums all = {0, 0}, light = block_prefix(total, all) - total;
#pragma unroll
  for (int j = 0; j < RUN; ++j) {
    light = light + run[j];
    double remaining = goal - (all.g - light.g);
    if (remaining > 0) limit = fmin(limit, light.h * unit / remaining);
  }
  limit = block_reduce(limit, POSITIVE_INFINITY, [](double a, double b) { return fmin(a, b); });
  if (!threadIdx.x) limits[blockIdx.x] = limit;
}

// Launch: grid (any, n_trees).
extern "C" __global__ void sample_rows(
    Trees trees, const float2* gradients, const int2* sources, i64 first_row, double rate, const double* limits,
    const double* weights) {
  int tree = blockIdx.y;
  i64 n = trees.n_rows;
  u64 key = mix(trees.keys[tree], ROW_STREAM);
  const float2* in = gradients + sources[tree].x * n;
  float2* out = trees.gradients + (i64)tree * trees.n_channels * n;
  for (i64 row = thread_id(); row < n; row += thread_count()) {
    double chance = limits ? fmin(importance_of(trees, in, row) / limits[tree], 1.0) : rate;
    bool kept = uniform(key, first_row + row) < chance;
    for (int channel = 0; channel < trees.leaf_size; ++channel) {
      float2 pair = kept ? in[channel * n + row] : make_float2(0, 0);
      if (kept && limits) pair = make_float2(to_float(widen(pair.x) / chance), to_float(widen(pair.y) / chance));
      out[channel * n + row] = pair;
    }
    if (trees.n_channels > trees.leaf_size)
      out[trees.leaf_size * n + row] = make_float2(kept && (!weights || weights[sources[tree].y * n + row] > 0), 0);
  }
}
