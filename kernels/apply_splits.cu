// Turns a level's best splits into children, and a tree into records.
// Twin: gpuboost/backends/numpy/apply_splits.py.
#include "gain.cuh"
#include "hashing.cuh"

#define ROUNDING 0x1p-44

// Turns the children's score into the gain, and says whether that is enough.
__device__ bool is_worth_it(const Trees& trees, int tree, i64 at) {
  double least = trees.min_gain[tree], score = trees.gain[at], own = node_score(trees, tree, at), gain = score - own;
  trees.gain[at] = gain;
  return gain > fmax(least, own * ROUNDING) && gain >= trees.gamma;
}

// What one-split-at-a-time growth compares: the gain, and then the number it would give the node.
struct Claim {
  double gain;
  int number;
  int place;  // Its rank so far; of a new split, the first ranked one that it comes before.
  int node;

  __device__ bool beats(const Claim& other) const { return gain > other.gain || (gain == other.gain && number < other.number); }
};

// Inserts the level's splits among those ranked so far. A new split waits from its parent's turn
// until the first one that it beats. Whatever is pushed past the budget loses its rank.
// `ranked` lists the nodes by rank, and `claims` has room for them and the level.
__device__ int rank_within_budget(const Trees& trees, int tree, const Level& level, int* ranked, Claim* claims) {
  __shared__ int n_new;
  Node* nodes = trees.nodes + node_index(trees, tree, 0);
  int n_ranked = trees.tally[tree].x, budget = trees.max_leaves - 1;
  Claim* fresh = claims + n_ranked;
  if (!threadIdx.x) n_new = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < n_ranked + level.width; i += blockDim.x) {
    int node = i < n_ranked ? ranked[i] : level.first + i - n_ranked, parent = nodes[node].parent;
    if (nodes[node].feature < 0) continue;
    int number = parent < 0 ? 0 : 2 * nodes[parent].rank + 1 + node - nodes[parent].left;
    double gain = trees.best_first ? trees.gain[node_index(trees, tree, node)] : 0;
    claims[i < n_ranked ? i : n_ranked + atomicAdd(&n_new, 1)] = {gain, number, i, node};
  }
  __syncthreads();
  for (int i = threadIdx.x / WARP; i < n_new; i += blockDim.x / WARP) {
    Claim claim = fresh[i];
    int place = (claim.number + 1) / 2;
    u32 beaten;
    while (!(beaten = __ballot_sync(ALL_LANES, place + lane_id() >= n_ranked || claim.beats(claims[place + lane_id()])))) place += WARP;
    if (!lane_id()) fresh[i].place = place + __ffs(beaten) - 1;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < n_ranked + n_new; i += blockDim.x) {
    Claim own = claims[i];
    bool is_new = i >= n_ranked;
    int rank = own.place;
#pragma unroll 4
    for (int j = 0; j < n_new; ++j) {
      Claim other = fresh[j];
      rank += (other.place < own.place) | ((other.place == own.place) & (!is_new | other.beats(own)));
    }
    nodes[own.node].rank = rank < budget ? rank : -1;
    if (rank < budget) ranked[rank] = own.node;
    else if (is_new) nodes[own.node].feature = -1;
  }
  __syncthreads();
  return min(n_ranked + n_new, budget);
}

__device__ void open_children(const Trees& trees, int tree, int node, const Node& split, int left) {
  i64 at = node_index(trees, tree, node), first = node_index(trees, tree, left);
  int direction = trees.monotone ? trees.monotone[split.feature] : 0;
  if (direction && trees.categorical[split.feature] && split.bin) direction = -direction;
  double left_hessian = 0, right_hessian = 0;
  for (int channel = 0; channel < trees.n_channels; ++channel) {
    Sums left_sums = trees.left_sums[at * trees.n_channels + channel], right_sums = trees.sums[at * trees.n_channels + channel] - left_sums;
    double2 scales = trees.fixed_point_scale[tree * trees.n_channels + channel], bounds = {};
    if (trees.monotone && channel < trees.leaf_size) bounds = trees.bounds[at * trees.leaf_size + channel];
    trees.sums[first * trees.n_channels + channel] = left_sums;
    trees.sums[(first + 1) * trees.n_channels + channel] = right_sums;
    if (channel == trees.leaf_size) break;
    double2 left_real = in_real(left_sums, scales), right_real = in_real(right_sums, scales);
    left_hessian += left_real.y;
    right_hessian += right_real.y;
    ChildWeights weights = child_weights(trees, left_real, right_real, bounds, direction);
    double middle = (weights.left + weights.right) / 2;
    for (int side = 0; side < 2; ++side) {
      int rise = direction * (2 * side - 1);
      trees.weights[(first + side) * trees.leaf_size + channel] = side ? weights.right : weights.left;
      if (trees.monotone) trees.bounds[(first + side) * trees.leaf_size + channel] = make_double2(rise > 0 ? middle : bounds.x, rise < 0 ? middle : bounds.y);
    }
  }
  trees.nodes[at].left = left;
  if (split.missing_left == NONE_MISSING) trees.nodes[at].missing_left = left_hessian >= right_hessian;
  for (int side = 0; side < 2; ++side) {
    int role = side == (right_hessian < left_hessian) ? BUILT : DERIVED;
    trees.nodes[first + side] = {-1, 0, 0, -1, node, -1, role, (u32)mix(split.key, side)};
  }
}

// With max_leaves, `spill` has `capacity` claims a tree, unless shared memory holds this level's.
// Launch: grid (n_trees), block a multiple of 32.
extern "C" __global__ void __launch_bounds__(512) apply_splits(Trees trees, Level level, Level children, void* spill) {
  extern __shared__ double staged[];
  int tree = blockIdx.x, n_ranked = trees.tally[tree].x, n_splits = 0;
  i64 root = node_index(trees, tree, 0);
  Node* nodes = trees.nodes + root;
  if (trees.max_leaves) {
    for (int node = level.first + threadIdx.x; node < level.first + level.width; node += blockDim.x)
      if (nodes[node].feature >= 0 && !is_worth_it(trees, tree, root + node)) nodes[node].feature = -1;
    n_ranked = rank_within_budget(trees, tree, level, trees.ranked + root, spill ? (Claim*)spill + root : (Claim*)staged);
  }
  for (int position = threadIdx.x; position - (int)threadIdx.x < level.width; position += blockDim.x) {
    int node = level.first + min(position, level.width - 1);
    Node split = nodes[node];
    bool splits = position < level.width && split.feature >= 0;
    if (splits && !trees.max_leaves && !(splits = is_worth_it(trees, tree, root + node))) nodes[node].feature = -1;
    int pair = block_prefix<int>(splits, n_splits) - 1;
    if (!splits) continue;
    open_children(trees, tree, node, split, children.first + 2 * pair);
    if (!trees.max_leaves) nodes[node].rank = n_ranked + pair;
  }
  for (int position = 2 * n_splits + threadIdx.x; position < children.width; position += blockDim.x)
    nodes[children.first + position] = {-1, 0, 0, -1, -1, -1, UNUSED, 0};
  if (!threadIdx.x) trees.tally[tree] = make_int2(trees.max_leaves ? n_ranked : n_ranked + n_splits, n_splits);
}

// Fills trees.values, and writes the nodes that the tree keeps in XGBoost's order.
//   records  double [n_trees, n_records, RECORD_VALUE + leaf_size]
//   sets     u32 [n_trees, n_records / 2, set_words], by rank
// Launch: grid (any, n_trees).
extern "C" __global__ void finalize_leaves(Trees trees, int n_nodes, int n_records, double* records, u32* sets) {
  int tree = blockIdx.y, n_splits = trees.tally[tree].x;
  i64 root = node_index(trees, tree, 0);
  const Node* nodes = trees.nodes + root;
  double rate = *trees.rate;
  for (i64 index = thread_id(); index < n_nodes; index += thread_count()) {
    Node node = nodes[index];
    double gain = trees.gain[root + index], threshold = trees.threshold[root + index], cover = 0;
    if (node.role == UNUSED) continue;
    int leaf = index, number = 0;
    if (node.parent >= 0) number = 2 * nodes[node.parent].rank + 1 + index - nodes[node.parent].left;
    while (trees.max_leaves && nodes[leaf].parent >= 0 && nodes[nodes[leaf].parent].rank < 0) leaf = nodes[leaf].parent;
    i64 at = (i64)tree * n_records + number;
    double* record = records + at * (RECORD_VALUE + trees.leaf_size);
    for (int channel = 0; channel < trees.leaf_size; ++channel) {
      cover += trees.sums[(root + index) * trees.n_channels + channel].h * trees.fixed_point_scale[tree * trees.n_channels + channel].y;
      double value = rate * trees.weights[(root + leaf) * trees.leaf_size + channel];
      trees.values[(root + index) * trees.leaf_size + channel] = value;
      if (leaf == index) record[RECORD_VALUE + channel] = value;
    }
    if (leaf != index) continue;
    record[0] = node.feature, record[1] = node.bin, record[2] = node.missing_left;
    record[RECORD_SPLITS] = n_splits, record[RECORD_RANK] = node.rank;
    record[RECORD_GAIN] = gain, record[RECORD_COVER] = cover, record[RECORD_THRESHOLD] = threshold;
  }
  for (i64 item = thread_id(); item < (i64)n_nodes * trees.set_words; item += thread_count()) {
    Node node = nodes[item / trees.set_words];
    u32 word = trees.sets[root * trees.set_words + item];
    if (node.role != UNUSED && node.rank >= 0) sets[((i64)tree * (n_records / 2) + node.rank) * trees.set_words + item % trees.set_words] = word;
  }
}
