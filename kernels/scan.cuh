// What the searches for thresholds and for categories share.
//
// A block searches some features of one node and makes an offer. The node's last block to do so
// takes the best one. A histogram that is derived by subtraction is read as parent - sibling, and
// written out only if the next level needs it.
#include "gain.cuh"

struct alignas(16) Offer {
  double score;
  int feature, bin, missing_left;
  int first_word, n_words;  // Of its set, if it has one.
};

struct Scan {
  const Sums* built;    // [slots, n_trees, n_channels, n_cells]
  Sums* derived;        // the same shape, or null
  const Sums* parents;  // the level above, or null
  const u8* allowed;    // [n_trees, width, n_features], or null
  Offer* offers;        // [n_nodes, n_trees, n_offers]
  Sums* left_sums;      // [n_nodes, n_trees, n_offers, n_channels]
  u32* sets;            // [n_nodes, n_trees, n_words]
  int* arrivals;        // [n_nodes, n_trees]
  int n_cells;
  int n_offers;
  int n_words;
  int first_slot;
};

// A score, and what orders its ties.
struct alignas(16) Best {
  double score;
  u64 order;

  __device__ static Best none() { return {-POSITIVE_INFINITY, ~0ULL}; }
  __device__ static Best of(Best a, Best b) { return b.beats(a) ? b : a; }
  __device__ bool exists() const { return score > -POSITIVE_INFINITY; }
  __device__ bool beats(Best other) const { return (score > other.score) | ((score == other.score) & (order < other.order)); }
};

// The lane that has the warp's best, or lane 0 if none has any.
__device__ inline int best_lane(Best own) {
  u32 rivals = __ballot_sync(ALL_LANES, own.exists());
  if (rivals & (rivals - 1)) rivals &= __ballot_sync(ALL_LANES, warp_reduce(own, [](Best a, Best b) { return Best::of(a, b); }).order == own.order);
  return max(__ffs(rivals) - 1, 0);
}

// One feature in one node. `index` counts the nodes that the histograms cover.
struct Cells {
  const Sums *built, *parent;
  Sums* derived;
  i64 node, task;  // In the trees' arrays, and in the scan's own.
  int tree, step, channel_cells;
  bool is_open;     // The node is heavy enough to split.
  bool is_built;    // The tree has this feature.
  bool is_allowed;  // So has the node.

  __device__ Cells(const Trees& trees, const Scan& scan, const Level& level, const Level& above, int index, const Lane& lane) {
    int position = (scan.first_slot << level.subtracts) + index;
    tree = blockIdx.y, step = lane.step, channel_cells = scan.n_cells;
    node = node_index(trees, tree, level.first + position), task = (i64)index * trees.n_trees + tree;
    int role = trees.nodes[node].role, up = trees.nodes[node].parent;
    double hessian = trees.sums[node * trees.n_channels].h * trees.fixed_point_scale[tree * trees.n_channels].y;
    // These loads go out together, so none of them has a condition.
    int up_role = trees.nodes[node_index(trees, tree, max(up, 0))].role;
    u8 in_tree = trees.features[(i64)tree * trees.n_features + lane.feature];
    u8 in_node = scan.allowed ? scan.allowed[((i64)tree * level.width + position) * trees.n_features + lane.feature] : 1;
    is_open = (role != UNUSED) & ((trees.leaf_size > 1) | (hessian >= 2 * trees.least_hessian));
    is_built = (lane.n_codes > 0) & (in_tree > 0), is_allowed = is_built & (in_node > 0);

    auto start = [&](int slot) { return ((i64)slot * trees.n_trees + tree) * trees.n_channels * channel_cells + lane.cell; };
    int up_slot = above.subtracts ? (up - above.first) / 2 + (up_role == DERIVED) * (above.width / 2) : up - above.first;
    bool subtracts = level.subtracts & (role == DERIVED);
    built = scan.built + start(index >> level.subtracts);
    parent = subtracts ? scan.parents + start(up_slot) : nullptr;
    derived = subtracts && scan.derived ? scan.derived + start(index / 2) : nullptr;
  }

  __device__ i64 place(int channel, int code) const { return (i64)channel * channel_cells + code * step; }

  __device__ Sums operator()(int channel, int code) const {
    Sums own = built[place(channel, code)];
    return parent ? parent[place(channel, code)] - own : own;
  }

  __device__ Sums keep(int channel, int code) const {
    Sums cell = (*this)(channel, code);
    if (derived) derived[place(channel, code)] = cell;
    return cell;
  }

  __device__ bool any(const Trees& trees, int code) const {
    bool found = false;
    for (int channel = 0; channel < trees.n_channels; ++channel) found |= (*this)(channel, code).any();
    return found;
  }
};

__device__ inline Sums* offered_sums(const Trees& trees, const Scan& scan, const Cells& cells, int index) {
  return scan.left_sums + (cells.task * scan.n_offers + index) * trees.n_channels;
}

// One warp calls this, once the block has written the offer's sums and set. Equal scores go to the
// lowest feature.
__device__ inline void make_offer(const Trees& trees, const Scan& scan, const Cells& cells, int index, const Offer& offer) {
  Offer* offers = scan.offers + cells.task * scan.n_offers;
  bool is_last = false;
  __syncwarp();
  if (!lane_id()) {
    offers[index] = offer;
    is_last = arrives_last(scan.arrivals + cells.task, scan.n_offers);
  }
  __syncwarp();
  if (!__any_sync(ALL_LANES, is_last)) return;

  // Each lane keeps its best offer whole, which saves a trip to memory for the winner.
  Best best = Best::none();
  Offer won = {};
  Sums first_channel = {};
#pragma unroll 2
  for (int other = lane_id(); other < scan.n_offers; other += WARP) {
    Offer own = offers[other];
    Sums sums = *offered_sums(trees, scan, cells, other);
    Best claim = {own.score, (u64)own.feature << 32 | other};
    if (claim.beats(best)) best = claim, won = own, first_channel = sums;
  }
  int winner = best_lane(best);
  if (lane_id() == winner && best.exists()) {
    Node& node = trees.nodes[cells.node];
    node.feature = won.feature, node.bin = won.bin, node.missing_left = won.missing_left;
    trees.gain[cells.node] = won.score, trees.left_sums[cells.node * trees.n_channels] = first_channel;
  }
  if (trees.n_channels == 1 && !trees.set_words) return;
  best = of_lane(best, winner), won = of_lane(won, winner);
  if (!best.exists()) return;
  const Sums* sums = offered_sums(trees, scan, cells, (u32)best.order);
  for (int channel = 1 + lane_id(); channel < trees.n_channels; channel += WARP) trees.left_sums[cells.node * trees.n_channels + channel] = sums[channel];
  for (int word = lane_id(); won.n_words && word < trees.set_words; word += WARP)
    trees.sets[cells.node * trees.set_words + word] = word < won.n_words ? scan.sets[cells.task * scan.n_words + won.first_word + word] : 0;
}
