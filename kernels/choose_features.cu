// Draws each tree's features, and each node's. Twin: gpuboost/backends/numpy/choose_features.py.
//
// Layout
//   weights  double [n_features]            or null
//   groups   u8 [n_groups, n_features]
//   spill    u32 [blocks, n_features]           scratch, or null if shared memory holds as much
//   allowed  u8 [n_trees, width, n_features]    output
// Launch: block 32. Lane i alone touches features i, i + 32, ...
#include "hashing.cuh"
#include "state.cuh"

// Keeps the share of the pool with the shortest waits. Positive floats order like their bits.
__device__ void draw_features(u8* pool, u32* spill, int n_features, u64 key, double share, const double* weights) {
  extern __shared__ u32 staged[];
  if (share == 1) return;
  u32* waits = spill ? spill + ((i64)blockIdx.y * gridDim.x + blockIdx.x) * n_features : staged;
  auto count_below = [&](u32 limit) {
    int count = 0;
    for (int feature = lane_id(); feature - lane_id() < n_features; feature += WARP)
      count += __popc(__ballot_sync(ALL_LANES, feature < n_features && waits[feature] < limit));
    return count;
  };
  for (int feature = lane_id(); feature < n_features; feature += WARP) {
    double wait = uniform(key, feature);
    if (weights) wait = -log(wait) / weights[feature];
    waits[feature] = pool[feature] ? __float_as_uint(to_float(wait)) : 0xffffffffu;
  }
  int n_kept = max((int)(share * count_below(0xffffffffu) + 1e-9), 1);
  u32 longest = 0;  // Grows bit by bit to a value that n_kept do not exceed.
  for (u32 bit = 1u << 30; bit; bit /= 2) {
    int below = count_below(longest | bit);
    if (below < n_kept) longest |= bit;
    if (below != n_kept) continue;
    longest |= bit - 1;
    break;
  }
  // Equal waits could keep too many.
  for (int feature = lane_id(), count = 0; feature - lane_id() < n_features; feature += WARP) {
    bool kept = feature < n_features && waits[feature] <= longest;
    u32 keepers = __ballot_sync(ALL_LANES, kept);
    if (feature < n_features) pool[feature] = kept && count + lanes_before(keepers) < n_kept;
    count += __popc(keepers);
  }
}

// Sets each tree's key and features, and counts its round. places int2 [n_trees]: (round, tree in it).
// Launch: grid (n_trees).
extern "C" __global__ void start_trees(Trees trees, u64 seed, int2* places, double share, const double* weights, u32* spill) {
  int tree = blockIdx.x, n = trees.n_features;
  u64 key = mix(mix(seed, places[tree].x), places[tree].y);
  u8* pool = trees.features + (i64)tree * n;
  for (int feature = lane_id(); feature < n; feature += WARP) pool[feature] = !weights || weights[feature] > 0;
  draw_features(pool, spill, n, mix(key, TREE_FEATURE_STREAM), share, weights);
  __syncwarp();
  if (!lane_id()) trees.keys[tree] = key, ++places[tree].x;
}

// Launch: grid (width, n_trees).
extern "C" __global__ void choose_features(
    Trees trees, Level level, double by_level, double by_node, const double* weights, const u8* groups,
    int n_groups, u8* allowed, u32* spill) {
  int tree = blockIdx.y, node = level.first + blockIdx.x, n = trees.n_features;
  const Node* nodes = trees.nodes + node_index(trees, tree, 0);
  i64 first = ((i64)tree * level.width + blockIdx.x) * n;
  u8* pool = allowed + first;
  bool used = nodes[node].role != UNUSED;
  for (int feature = lane_id(); feature < n; feature += WARP) pool[feature] = used && trees.features[(i64)tree * n + feature];
  if (!used) return;
  u64 key = trees.keys[tree];
  draw_features(pool, spill, n, mix(mix(key, LEVEL_FEATURE_STREAM), level.depth), by_level, weights);
  draw_features(pool, spill, n, mix(mix(key, NODE_FEATURE_STREAM), nodes[node].key), by_node, weights);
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
