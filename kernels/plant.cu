// Chooses each tree's fixed-point units and sets up its root. Twin: gpuboost/backends/numpy/plant.py.
//
// Layout
//   counts  i64 [n_trees, n_planes, 2, 256]   nonzero values by biased exponent; the caller zeroes it
//   totals  Sums [n_trees, n_planes]
#include "gain.cuh"

#define TYPICAL_BITS 24
#define SUM_BITS 51

__device__ i64 plane_of_block(const Trees& trees) { return (i64)blockIdx.z * trees.n_planes + blockIdx.y; }

// Launch: grid (any, n_planes, n_trees), block 256.
extern "C" __global__ void count_exponents(Trees trees, i64* counts) {
  // Exponents cluster, so neighbouring lanes count into different copies.
  const int COPIES = 8;
  __shared__ u32 local[2 * 256 * COPIES];
  for (int i = threadIdx.x; i < 2 * 256 * COPIES; i += blockDim.x) local[i] = 0;
  __syncthreads();
  const float2* pairs = trees.gradients + plane_of_block(trees) * trees.n_rows;
#pragma unroll 4
  for (i64 row = thread_id(); row < trees.n_rows; row += thread_count()) {
    float2 pair = pairs[row];
    u32 g = __float_as_uint(pair.x) << 1, h = __float_as_uint(pair.y) << 1;
    if (g) atomicAdd(local + (g >> 24) * COPIES + threadIdx.x % COPIES, 1u);
    if (h) atomicAdd(local + (256 + (h >> 24)) * COPIES + threadIdx.x % COPIES, 1u);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * 256; i += blockDim.x) {
    i64 count = 0;
    for (int copy = 0; copy < COPIES; ++copy) count += local[i * COPIES + copy];
    if (count) atomic_add(counts + plane_of_block(trees) * 512 + i, count);
  }
}

// Launch: grid (n_trees), block 64: a warp for g and one for h, 8 exponents to a lane.
extern "C" __global__ void choose_units(Trees trees, const i64* counts, Sums* totals) {
  __shared__ int typicals[2];
  int tree = blockIdx.x, channel = threadIdx.x / WARP, first = 8 * lane_id(), gain_scale = -1000;
  for (int plane = 0; plane < trees.n_planes; ++plane) {
    i64 at = (i64)tree * trees.n_planes + plane, own[8], own_total = 0;
    double bound = 0;
    for (int i = 0; i < 8; ++i) {
      own_total += own[i] = counts[at * 512 + channel * 256 + first + i];
      bound += ldexp((double)own[i], first + i - 126);
    }
    if (lane_id() == WARP - 1 && own[7]) *trees.faults = 1;
    i64 nonzero = warp_sum(own_total), outliers = min(max(64LL, nonzero / 1024), nonzero / 2);
    i64 at_least = nonzero - warp_prefix(own_total) + own_total;
    int crowded = 0, bound_exponent;
    for (int i = 0; i < 8; ++i) {
      crowded += at_least > outliers;
      at_least -= own[i];
    }
    int typical = max(warp_sum(crowded) - 1, 0) - 126;
    frexp(warp_sum(bound), &bound_exponent);
    int exponent = min(max(max(typical - TYPICAL_BITS, bound_exponent - SUM_BITS), -126), 126);
    if (!lane_id()) {
      ((double*)(trees.units + at))[channel] = ldexp(1.0, exponent);
      ((i64*)(totals + at))[channel] = 0;
      typicals[channel] = typical;
    }
    __syncthreads();
    if (plane < trees.leaf_size) gain_scale = max(gain_scale, 2 * typicals[0] - typicals[1] + 10);
    __syncthreads();
  }
  if (!threadIdx.x) trees.min_gain[tree] = ldexp(1e-6, min(gain_scale, 0));
}

// Launch: as count_exponents.
extern "C" __global__ void sum_gradients(Trees trees, Sums* totals) {
  __shared__ Sums warp_totals[WARP];
  i64 plane = plane_of_block(trees), g = 0, h = 0;
  float2 scale = scale_of(trees.units[plane]);
  const float2* pairs = trees.gradients + plane * trees.n_rows;
#pragma unroll 4
  for (i64 row = thread_id(); row < trees.n_rows; row += thread_count()) {
    float2 pair = in_units(pairs[row], scale);
    g += __float2ll_rn(pair.x);
    h += __float2ll_rn(pair.y);
  }
  Sums total = {warp_sum(g), warp_sum(h)};
  if (!lane_id()) warp_totals[threadIdx.x / WARP] = total;
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 1; warp < (int)blockDim.x / WARP; ++warp) total = total + warp_totals[warp];
  atomic_add(&totals[plane].g, total.g);
  atomic_add(&totals[plane].h, total.h);
}

// Launch: grid (n_trees), any block.
extern "C" __global__ void open_root(Trees trees, const Sums* totals) {
  int tree = blockIdx.x;
  i64 root = node_index(trees, tree, 0);
  for (int plane = threadIdx.x; plane < trees.n_planes; plane += blockDim.x) {
    i64 at = (i64)tree * trees.n_planes + plane;
    trees.sums[root * trees.n_planes + plane] = totals[at];
    if (plane == trees.leaf_size) continue;
    trees.weights[root * trees.leaf_size + plane] = leaf_weight(trees, in_real(totals[at], trees.units[at]));
    trees.bounds[root * trees.leaf_size + plane] = make_double2(-POSITIVE_INFINITY, POSITIVE_INFINITY);
  }
  if (threadIdx.x) return;
  trees.nodes[root] = {-1, 0, 0, -1, -1, -1, BUILT, 0};
  trees.tally[tree] = make_int2(0, 0);
}
