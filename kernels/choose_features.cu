// Narrows a tree's features down to each node's. Twin: gpuboost/backends/numpy/choose_features.py.
//
// Layout
//   weights  double [n_features]            or null
//   groups   u8 [n_groups, n_features]
//   waits    u32 [n_trees, width, n_features]   scratch
//   allowed  u8 [n_trees, width, n_features]    output
// Launch: grid (width, n_trees), block 32. Lane i alone touches features i, i + 32, ...
#include "hashing.cuh"
#include "state.cuh"

// Keeps the share of the pool with the shortest waits. Positive floats order like their bits.
__device__ void draw_features(u8* pool, u32* waits, int n_features, u64 key, double share, const double* weights) {
  if (share == 1) return;
  int size = 0;
  for (int feature = lane_id(); feature < n_features; feature += WARP) {
    double wait = uniform(key, feature);
    if (weights) wait = -log(wait) / weights[feature];
    waits[feature] = pool[feature] ? __float_as_uint(to_float(wait)) : 0xffffffffu;
    size += pool[feature];
  }
  int n_kept = max((int)(share * warp_sum(size) + 1e-9), 1);
  u32 longest = 0;  // Grows bit by bit to the largest value that fewer than n_kept lie below.
  for (u32 bit = 1u << 30; bit; bit /= 2) {
    int below = 0;
    for (int feature = lane_id(); feature < n_features; feature += WARP) below += waits[feature] < (longest | bit);
    if (warp_sum(below) < n_kept) longest |= bit;
  }
  // Equal waits could keep too many.
  for (int feature = lane_id(), count = 0; feature - lane_id() < n_features; feature += WARP) {
    int kept = feature < n_features && waits[feature] <= longest, place = count + warp_prefix(kept);
    if (feature < n_features) pool[feature] = kept && place <= n_kept;
    count = __shfl_sync(ALL_LANES, place, WARP - 1);
  }
}

extern "C" __global__ void choose_features(
    Trees trees, Level level, double by_level, double by_node, const double* weights, const u8* groups,
    int n_groups, u32* waits, u8* allowed) {
  int tree = blockIdx.y, node = level.first + blockIdx.x, n = trees.n_features;
  const Node* nodes = trees.nodes + node_index(trees, tree, 0);
  i64 first = ((i64)tree * level.width + blockIdx.x) * n;
  u8* pool = allowed + first;
  bool used = nodes[node].role != UNUSED;
  for (int feature = lane_id(); feature < n; feature += WARP) pool[feature] = used && trees.features[(i64)tree * n + feature];
  if (!used) return;
  u64 key = trees.keys[tree];
  draw_features(pool, waits + first, n, mix(mix(key, LEVEL_FEATURE_STREAM), level.depth), by_level, weights);
  draw_features(pool, waits + first, n, mix(mix(key, NODE_FEATURE_STREAM), nodes[node].key), by_node, weights);
  if (!n_groups || !level.depth) return;

  // The second bit marks features on the path, and those of a group that holds the whole path.
  for (int up = nodes[node].parent; up >= 0; up = nodes[up].parent)
    if (nodes[up].feature % WARP == lane_id()) pool[nodes[up].feature] |= 2;
  for (const u8* group = groups; group < groups + (i64)n_groups * n; group += n) {
    int up = nodes[node].parent;
    while (up >= 0 && group[nodes[up].feature]) up = nodes[up].parent;
    if (up < 0)
      for (int feature = lane_id(); feature < n; feature += WARP) pool[feature] |= 2 * group[feature];
  }
  for (int feature = lane_id(); feature < n; feature += WARP) pool[feature] = pool[feature] == 3;
}
