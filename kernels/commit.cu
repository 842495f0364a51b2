// Turns a level's best splits into children, and a tree into records.
// Twin: gpuboost/backends/numpy/commit.py.
#include "gain.cuh"
#include "hashing.cuh"

#define ROUNDING 0x1p-44

__device__ void drop_if_weak(const Trees& trees, int tree, i64 at) {
  double own = 0;
  for (int plane = 0; plane < trees.leaf_size; ++plane) {
    double2 sums = in_real(trees.sums[at * trees.n_planes + plane], trees.units[tree * trees.n_planes + plane]);
    own += trees.is_plain ? plain_score(trees, sums) : score_at(trees, sums, trees.weights[at * trees.leaf_size + plane]);
  }
  double gain = trees.gain[at] -= own;
  if (gain <= fmax(trees.min_gain[tree], own * ROUNDING) || gain < trees.gamma) trees.nodes[at].feature = -1;
}

// What one-split-at-a-time growth compares: the gain, and then the number it would give the node.
struct alignas(16) Claim {
  double gain;
  int number;
  int place;  // Of a new split: the first ranked one that it comes before. Negative if there is no split.

  __device__ bool beats(const Claim& other) const { return gain > other.gain || (gain == other.gain && number < other.number); }
};

// Inserts the level's splits among those ranked so far. A new split waits from its parent's turn
// until the first one that it beats. Whatever is pushed past the budget loses its rank.
// `claims` has room for level.first + level.width.
__device__ int rank_within_budget(const Trees& trees, int tree, const Level& level, Claim* claims) {
  Node* nodes = trees.nodes + node_index(trees, tree, 0);
  int n_ranked = trees.tally[tree].x, budget = trees.max_leaves - 1, n_new = 0;
  Claim* fresh = claims + level.first;
  auto claim_of = [&](int node) {
    int parent = nodes[node].parent, number = parent < 0 ? 0 : 2 * nodes[parent].rank + 1 + node - nodes[parent].left;
    return Claim{trees.best_first ? trees.gain[node_index(trees, tree, node)] : 0, number, -1};
  };
  for (int node = threadIdx.x; node < level.first; node += blockDim.x)
    if (nodes[node].rank >= 0) claims[nodes[node].rank] = claim_of(node);
  __syncthreads();
  for (int position = threadIdx.x; position - (int)threadIdx.x < level.width; position += blockDim.x) {
    bool splits = position < level.width && nodes[level.first + position].feature >= 0;
    block_prefix(splits, n_new);
    Claim claim = {0, 0, -1};
    if (splits) {
      claim = claim_of(level.first + position);
      claim.place = (claim.number + 1) / 2;
      while (claim.place < n_ranked && !claim.beats(claims[claim.place])) ++claim.place;
    }
    if (position < level.width) fresh[position] = claim;
  }
  __syncthreads();
  for (int node = threadIdx.x; node < level.first + level.width; node += blockDim.x) {
    bool is_new = node >= level.first;
    Claim own = is_new ? claims[node] : Claim{0, 0, nodes[node].rank};
    if (own.place < 0) continue;
    int rank = own.place;
    for (int position = 0; position < level.width; ++position) {
      Claim other = fresh[position];
      rank += other.place >= 0 && (other.place < own.place || (other.place == own.place && (!is_new || other.beats(own))));
    }
    nodes[node].rank = rank < budget ? rank : -1;
    if (is_new && rank >= budget) nodes[node].feature = -1;
  }
  __syncthreads();
  return min(n_ranked + n_new, budget);
}

__device__ void open_children(const Trees& trees, int tree, int node, int left) {
  i64 at = node_index(trees, tree, node), first = node_index(trees, tree, left);
  int direction = trees.monotone ? trees.monotone[trees.nodes[at].feature] : 0;
  double left_hessian = 0, right_hessian = 0;
  for (int plane = 0; plane < trees.n_planes; ++plane) {
    Sums left_sums = trees.left_sums[at * trees.n_planes + plane], right_sums = trees.sums[at * trees.n_planes + plane] - left_sums;
    trees.sums[first * trees.n_planes + plane] = left_sums;
    trees.sums[(first + 1) * trees.n_planes + plane] = right_sums;
    if (plane == trees.leaf_size) break;
    double2 units = trees.units[tree * trees.n_planes + plane], bounds = trees.bounds[at * trees.leaf_size + plane];
    double2 left_real = in_real(left_sums, units), right_real = in_real(right_sums, units);
    left_hessian += left_real.y;
    right_hessian += right_real.y;
    ChildWeights weights = child_weights(trees, left_real, right_real, bounds, direction);
    double middle = (weights.left + weights.right) / 2;
    for (int side = 0; side < 2; ++side) {
      int rise = direction * (2 * side - 1);
      trees.weights[(first + side) * trees.leaf_size + plane] = side ? weights.right : weights.left;
      trees.bounds[(first + side) * trees.leaf_size + plane] = make_double2(rise > 0 ? middle : bounds.x, rise < 0 ? middle : bounds.y);
    }
  }
  trees.nodes[at].left = left;
  for (int side = 0; side < 2; ++side) {
    int role = side == (right_hessian < left_hessian) ? BUILT : DERIVED;
    trees.nodes[first + side] = {-1, 0, 0, -1, node, -1, role, (u32)mix(trees.nodes[at].key, side)};
  }
}

// claims [n_trees, capacity] is scratch, needed only with max_leaves.
// Launch: grid (n_trees), block a multiple of 32.
extern "C" __global__ void commit_splits(Trees trees, Level level, Level children, void* claims) {
  int tree = blockIdx.x, n_ranked = trees.tally[tree].x, n_splits = 0;
  i64 root = node_index(trees, tree, 0);
  for (int node = level.first + threadIdx.x; node < level.first + level.width; node += blockDim.x)
    if (trees.nodes[root + node].feature >= 0) drop_if_weak(trees, tree, root + node);
  if (trees.max_leaves) n_ranked = rank_within_budget(trees, tree, level, (Claim*)claims + root);
  for (int position = threadIdx.x; position - (int)threadIdx.x < level.width; position += blockDim.x) {
    int node = level.first + position;
    bool splits = position < level.width && trees.nodes[root + node].feature >= 0;
    int pair = block_prefix(splits, n_splits) - 1;
    if (!splits) continue;
    if (!trees.max_leaves) trees.nodes[root + node].rank = n_ranked + pair;
    open_children(trees, tree, node, children.first + 2 * pair);
  }
  for (int position = 2 * n_splits + threadIdx.x; position < children.width; position += blockDim.x)
    trees.nodes[root + children.first + position] = {-1, 0, 0, -1, -1, -1, UNUSED, 0};
  if (!threadIdx.x) trees.tally[tree] = make_int2(trees.max_leaves ? n_ranked : n_ranked + n_splits, n_splits);
}

// records double [n_trees, n_nodes, RECORD_VALUE + leaf_size]. Launch: grid (any, n_trees).
extern "C" __global__ void settle_trees(Trees trees, int n_nodes, double rate, double* records) {
  int tree = blockIdx.y;
  i64 root = node_index(trees, tree, 0);
  const Node* nodes = trees.nodes + root;
  for (i64 index = thread_id(); index < n_nodes; index += thread_count()) {
    Node node = nodes[index];
    int leaf = index;
    while (nodes[leaf].parent >= 0 && nodes[nodes[leaf].parent].rank < 0) leaf = nodes[leaf].parent;
    double* record = records + ((i64)tree * n_nodes + index) * (RECORD_VALUE + trees.leaf_size);
    double cover = 0;
    for (int plane = 0; plane < trees.leaf_size; ++plane) {
      cover += trees.sums[(root + index) * trees.n_planes + plane].h * trees.units[tree * trees.n_planes + plane].y;
      record[RECORD_VALUE + plane] = rate * trees.weights[(root + leaf) * trees.leaf_size + plane];
    }
    record[0] = node.feature, record[1] = node.bin, record[2] = node.missing_left, record[3] = node.left;
    record[RECORD_RANK] = node.rank;
    record[RECORD_GAIN] = trees.gain[root + index];
    record[RECORD_COVER] = cover;
    record[RECORD_THRESHOLD] = trees.threshold[root + index];
  }
}
