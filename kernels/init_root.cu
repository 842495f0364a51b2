// Chooses each tree's fixed-point scales and sets up its root. Twin: gpuboost/backends/numpy/init_root.py.
//
// Layout
//   counts  i64 [n_trees, n_channels, 2, 256]   nonzero values by biased exponent; zero between trees
#include "gain.cuh"

#define TYPICAL_BITS 24
#define SUM_BITS 51
#define SQUARE_BITS 49

__device__ i64 channel_of_block(const Trees& trees) { return (i64)blockIdx.z * trees.n_channels + blockIdx.y; }

// Calls visit(pair) for this thread's share of its block's channel.
template <class Visit> __device__ void for_each_pair(const Trees& trees, Visit visit) {
  const int AT_ONCE = 4;
  const float2* pairs = trees.gradients + channel_of_block(trees) * trees.n_rows;
  for (i64 first = blockIdx.x * (i64)blockDim.x * AT_ONCE + threadIdx.x; first < trees.n_rows; first += AT_ONCE * thread_count()) {
    float2 held[AT_ONCE];
#pragma unroll
    for (int j = 0; j < AT_ONCE; ++j) held[j] = first + j * blockDim.x < trees.n_rows ? pairs[first + j * blockDim.x] : make_float2(0, 0);
#pragma unroll
    for (int j = 0; j < AT_ONCE; ++j) visit(held[j]);
  }
}

// Launch: grid (any, n_channels, n_trees), block 512.
extern "C" __global__ void __launch_bounds__(512) count_exponents(Trees trees, i64* counts) {
  // Exponents cluster, so neighbouring lanes count into different copies.
  const int COPIES = 8;
  __shared__ uint4 local[2 * 256 * COPIES / 4];
  uint4* own = local + 2 * threadIdx.x;
  own[0] = own[1] = make_uint4(0, 0, 0, 0);
  __syncthreads();
  u32* copy = (u32*)local + threadIdx.x % COPIES;
  for_each_pair(trees, [&](float2 pair) {
    u32 g = __float_as_uint(pair.x) << 1, h = __float_as_uint(pair.y) << 1;
    if (g) atomicAdd(copy + (g >> 24) * COPIES, 1u);
    if (h) atomicAdd(copy + (256 + (h >> 24)) * COPIES, 1u);
  });
  __syncthreads();
  uint4 a = own[0], b = own[1];
  if (u32 count = a.x + a.y + a.z + a.w + b.x + b.y + b.z + b.w) atomic_add(counts + channel_of_block(trees) * 512 + threadIdx.x, count);
}

// Launch: grid (n_trees), block 64: a warp for g and one for h, 8 exponents to a lane.
extern "C" __global__ void choose_scales(Trees trees, i64* counts) {
  __shared__ int typicals[2];
  int tree = blockIdx.x, component = threadIdx.x / WARP, first = 8 * lane_id(), gain_scale = -1000;
  for (int channel = 0; channel < trees.n_channels; ++channel) {
    i64 at = (i64)tree * trees.n_channels + channel, *counted = counts + at * 512 + component * 256 + first, own[8], own_total = 0;
    double bound = 0, square_bound = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) own[i] = counted[i];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      counted[i] = 0;
      own_total += own[i];
      bound += own[i] * power_of_two(first + i - 126);
      square_bound += own[i] * power_of_two(2 * (first + i - 126));
    }
    if (lane_id() == WARP - 1 && own[7]) *trees.faults = 1;
    i64 through = warp_prefix(own_total), nonzero = of_lane(through, WARP - 1), outliers = min(max(64LL, nonzero / 1024), nonzero / 2);
    i64 at_least = nonzero - through + own_total;
    int crowded = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      crowded += at_least > outliers;
      at_least -= own[i];
    }
    int typical = max(warp_sum(crowded) - 1, 0) - 126;
    int exponent = min(max(max(typical - TYPICAL_BITS, bits_of(warp_sum(bound)) - SUM_BITS), -126), 126);
    if (trees.discounts_noise && !component) trees.square_scale[at] = power_of_two(bits_of(warp_sum(square_bound)) - SQUARE_BITS);
    if (!lane_id()) {
      ((double*)(trees.fixed_point_scale + at))[component] = power_of_two(exponent);
      typicals[component] = typical;
    }
    __syncthreads();
    if (channel < trees.leaf_size) gain_scale = max(gain_scale, 2 * typicals[0] - typicals[1] + 10);
    __syncthreads();
  }
  if (threadIdx.x) return;
  trees.min_gain[tree] = 1e-6 * power_of_two(min(gain_scale, 0));
  trees.nodes[node_index(trees, tree, 0)] = {-1, 0, 0, -1, -1, -1, BUILT, 0};
  trees.tally[tree] = make_int2(0, 0);
}

// totals Sums [n_trees, n_channels], cleared. Launch: as count_exponents.
extern "C" __global__ void sum_gradients(Trees trees, Sums* totals) {
  float2 scale = scale_of(trees.fixed_point_scale[channel_of_block(trees)]);
  Sums total = {0, 0};
  for_each_pair(trees, [&](float2 pair) { total = total + fixed_pair(pair, scale); });
  total = block_sum(total);
  if (!threadIdx.x) atomic_add(totals + channel_of_block(trees), total);
}

// Takes the root's sums from its histogram: any one of the tree's features has every row. Without
// lanes, the histogram is a single cell.
//   built  Sums [n_trees, n_channels, n_cells]
// Launch: grid (1, n_channels, n_trees), block 32.
extern "C" __global__ void open_root(Trees trees, const Sums* built, int n_cells, const Lane* lanes, int n_lanes) {
  int tree = blockIdx.z, channel = blockIdx.y;
  Lane lane = {0, 1, 1};
  for (int index = n_lanes - 1; index >= 0; --index) {
    lane = lanes[index];
    if (trees.features[(i64)tree * trees.n_features + lane.feature]) break;
  }
  const Sums* cells = built + channel_of_block(trees) * n_cells + lane.cell;
  double2 scales = trees.fixed_point_scale[channel_of_block(trees)];
  Sums total = {0, 0};
  for (int first = lane_id(); first < lane.n_codes; first += 8 * WARP) {
    Sums held[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) held[j] = first + j * WARP < lane.n_codes ? cells[(first + j * WARP) * lane.step] : Sums{0, 0};
#pragma unroll
    for (int j = 0; j < 8; ++j) total = total + held[j];
  }
  total = warp_sum(total);
  if (lane_id()) return;
  i64 root = node_index(trees, tree, 0);
  trees.sums[root * trees.n_channels + channel] = total;
  if (channel == trees.leaf_size) return;
  trees.weights[root * trees.leaf_size + channel] = leaf_weight(trees, in_real(total, scales));
  trees.bounds[root * trees.leaf_size + channel] = make_double2(-POSITIVE_INFINITY, POSITIVE_INFINITY);
}
