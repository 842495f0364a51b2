// Finds each node's best split in its histogram. Twin: gpuboost/backends/numpy/scan.py.
//
// order_categories sorts categories by weight, scan_features scores every feature of every node with
// a warp each, and pick_splits stores each node's winner. A histogram that is derived by
// subtraction is read as parent - sibling, and written out only if the next level needs it.
#include "gain.cuh"

#define WARPS 4
#define SORT_THREADS 256
#define SHARED_CATEGORIES 4096
// A candidate's key orders a feature's ties: thresholds or prefixes rising, and then, from
// SECOND_SWEEP, missing left with thresholds falling, or suffixes growing.
#define SECOND_SWEEP (1 << 17)
#define LAST_CODE 0xffff

struct Scan {
  const Sums* built;         // [slots, n_trees, n_planes, n_cells]
  Sums* derived;             // the same shape, or null
  const Sums* parents;       // the level above, or null
  const int* offsets;        // [n_features + 1]
  const u8* allowed;         // [n_trees, width, n_features], or null
  const int* order_offsets;  // [n_features + 1]: only features split by partition have room
  u16* order;                // [n_nodes, n_trees, n_ordered]: their categories by rising weight
  double* scores;            // [n_nodes, n_trees, n_features]
  int* keys;                 // [n_nodes, n_trees, n_features]
  int n_cells;
  int n_ordered;
  int first_slot;
};

// One feature's cells in one node. `index` counts the nodes that the histograms cover.
struct Cells {
  const Sums *built, *parent;
  Sums* derived;
  i64 node, task;  // In the trees' arrays, and in the scan's own.
  int position, n_codes, plane_cells;
  bool is_used;

  __device__ Cells(const Trees& trees, const Scan& scan, const Level& level, const Level& above, int index, int tree, int feature) {
    position = (scan.first_slot << level.subtracts) + index;
    node = node_index(trees, tree, level.first + position);
    task = (i64)index * trees.n_trees + tree;
    plane_cells = scan.n_cells;
    n_codes = scan.offsets[feature + 1] - scan.offsets[feature];
    auto start = [&](int slot) { return ((i64)slot * trees.n_trees + tree) * trees.n_planes * plane_cells + scan.offsets[feature]; };
    int role = trees.nodes[node].role;
    is_used = role != UNUSED && trees.features[(i64)tree * trees.n_features + feature];
    built = scan.built + start(index >> level.subtracts);
    parent = derived = nullptr;
    if (!level.subtracts || role != DERIVED) return;
    int up = trees.nodes[node].parent, slot = up - above.first;
    if (above.subtracts) slot = slot / 2 + (trees.nodes[node_index(trees, tree, up)].role == DERIVED) * (above.width / 2);
    parent = scan.parents + start(slot);
    if (scan.derived) derived = scan.derived + start(index / 2);
  }

  __device__ Sums operator()(int plane, int code) const {
    i64 at = (i64)plane * plane_cells + code;
    return parent ? parent[at] - built[at] : built[at];
  }

  __device__ Sums keep(int plane, int code) const {
    Sums cell = (*this)(plane, code);
    if (derived) derived[(i64)plane * plane_cells + code] = cell;
    return cell;
  }
};

struct Best {
  double score;
  int key;

  __device__ void offer(double other_score, int other_key) {
    if (other_score > score || (other_score == score && other_key < key)) *this = {other_score, other_key};
  }
  __device__ void settle_across_warp() {
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2)
      offer(__shfl_xor_sync(ALL_LANES, score, distance), __shfl_xor_sync(ALL_LANES, key, distance));
  }
};

// Launch: grid (nodes * n_sorted, n_trees), block 256. `spill` is double, shaped like scan.order.
extern "C" __global__ void __launch_bounds__(SORT_THREADS) order_categories(
    Trees trees, Scan scan, Level level, Level above, const int* sorted_features, int n_sorted, double* spill) {
  __shared__ double shared_weights[SHARED_CATEGORIES];
  __shared__ u16 shared_order[SHARED_CATEGORIES];
  int tree = blockIdx.y, feature = sorted_features[blockIdx.x % n_sorted];
  Cells cells(trees, scan, level, above, blockIdx.x / n_sorted, tree, feature);
  if (!cells.is_used) return;
  int n = cells.n_codes - 2;
  i64 first = cells.task * scan.n_ordered + scan.order_offsets[feature];
  double* weights = n <= SHARED_CATEGORIES ? shared_weights : spill + first;
  u16* order = n <= SHARED_CATEGORIES ? shared_order : scan.order + first;
  for (int category = threadIdx.x; category < n; category += SORT_THREADS) {
    double key = 0;
    for (int plane = 0; plane < trees.leaf_size; ++plane) {
      double weight = leaf_weight(trees, in_real(cells(plane, category + 1), trees.units[tree * trees.n_planes + plane]));
      key += trees.leaf_size == 1 ? weight : weight * trees.weights[cells.node * trees.leaf_size + plane];
    }
    weights[category] = key;
    order[category] = category;
  }
  // A bitonic network whose every exchange puts the smaller first, so n needs no padding.
  for (int size = 2; size / 2 < n; size *= 2)
    for (int gap = size / 2; gap; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x;; pair += SORT_THREADS) {
        int a = 2 * pair - (pair & (gap - 1)), b = a ^ (gap == size / 2 ? size - 1 : gap);
        if (a >= n) break;
        if (b >= n) continue;
        double weight_a = weights[a], weight_b = weights[b];
        u16 category_a = order[a], category_b = order[b];
        if (weight_a < weight_b || (weight_a == weight_b && category_a < category_b)) continue;
        weights[a] = weight_b, weights[b] = weight_a;
        order[a] = category_b, order[b] = category_a;
      }
    }
  __syncthreads();
  if (n <= SHARED_CATEGORIES)
    for (int i = threadIdx.x; i < n; i += SORT_THREADS) scan.order[first + i] = order[i];
}

// A warp's search of one feature in one node.
template <bool PLAIN> struct Search {
  const Trees& trees;
  const Cells& cells;
  int tree, direction;
  Sums* carries;  // [n_planes] in shared memory; a plain search needs only a register.
  Best best;

  __device__ int n_planes() const { return PLAIN ? 1 : trees.n_planes; }

  // Visits items 0 to n - 1, 32 at a time. item(plane, i) gives each one's sums, which are added up if
  // `running`. left(plane, sums, total, which) turns those into the left side of candidates 0 and, if
  // `two`, 1. key(i, which) is a candidate's key, or negative if there is no such candidate.
  template <class Item, class Left, class Key> __device__ void sweep(int n, bool running, bool two, Item item, Left left, Key key) {
    Sums carry = {0, 0};
    const double2* bounds = trees.bounds + cells.node * trees.leaf_size;
    Sums total = trees.sums[cells.node * n_planes()];
    double2 units = trees.units[tree * n_planes()];
    for (int i = lane_id(); i - lane_id() < n; i += WARP) {
      Candidate<PLAIN> first, second;
      for (int plane = 0; plane < n_planes(); ++plane) {
        Sums sums = i < n ? item(plane, i) : Sums{0, 0};
        if (running) {
          if (!PLAIN) carry = i < WARP ? Sums{0, 0} : carries[plane];
          sums = Sums{warp_prefix(sums.g), warp_prefix(sums.h)} + carry;
          carry = {__shfl_sync(ALL_LANES, sums.g, WARP - 1), __shfl_sync(ALL_LANES, sums.h, WARP - 1)};
          if (!PLAIN) {
            __syncwarp();
            if (!lane_id()) carries[plane] = carry;
            __syncwarp();
          }
        }
        if (!PLAIN) total = trees.sums[cells.node * n_planes() + plane], units = trees.units[tree * n_planes() + plane];
        double2 real_total = in_real(total, units);
        first.add(trees, plane, in_real(left(plane, sums, total, 0), units), real_total, bounds, direction);
        if (two) second.add(trees, plane, in_real(left(plane, sums, total, 1), units), real_total, bounds, direction);
      }
      if (i < n && key(i, 0) >= 0) best.offer(first.result(trees), key(i, 0));
      if (i < n && two) best.offer(second.result(trees), key(i, 1));
    }
  }

  __device__ void try_thresholds() {
    // The sweep waits for each stretch in turn, so ask for the first 256 cells, 8 to a line, at once.
    for (int plane = 0; 8 * lane_id() < cells.n_codes && plane < n_planes(); ++plane) {
      prefetch(cells.built + (i64)plane * cells.plane_cells + 8 * lane_id());
      if (cells.parent) prefetch(cells.parent + (i64)plane * cells.plane_cells + 8 * lane_id());
    }
    bool has_missing = false;
    for (int plane = 0; plane < n_planes(); ++plane) has_missing |= (cells(plane, 0).g | cells(plane, 0).h) != 0;
    Sums plain_missing = cells(0, 0);
    sweep(cells.n_codes, true, has_missing,
          [&](int plane, int code) { Sums cell = cells.keep(plane, code); return code ? cell : Sums{0, 0}; },
          [&](int plane, Sums present, Sums, int missing_left) {
            return missing_left ? present + (PLAIN ? plain_missing : cells(plane, 0)) : present;
          },
          [&](int code, int missing_left) { return missing_left ? SECOND_SWEEP + LAST_CODE - code : code ? code : -1; });
  }

  __device__ void try_categories(const u16* order) {
    int n = cells.n_codes - 2;
    if (n < trees.max_cat_to_onehot) {
      sweep(n, false, true, [&](int plane, int category) { return cells(plane, category + 1); },
            [&](int plane, Sums own, Sums total, int missing_right) { return missing_right ? total - own - cells(plane, 0) : total - own; },
            [&](int category, int missing_right) { return 2 * category + missing_right; });
      return;
    }
    // The lightest categories go right; then the heaviest go left, where unknown ones always go.
    for (int backward = 0; backward < 2; ++backward)
      sweep(min(n, trees.max_cat_threshold) - 1, true, false,
            [&](int plane, int i) { return cells(plane, order[backward ? n - 1 - i : i] + 1); },
            [&](int plane, Sums apart, Sums total, int) { return backward ? apart + cells(plane, n + 1) : total - apart; },
            [&](int i, int) { return backward * SECOND_SWEEP + i; });
  }
};

template <bool PLAIN> __device__ void scan_feature(const Trees& trees, const Scan& scan, const Level& level, const Level& above, Sums* carries) {
  int groups = (trees.n_features + WARPS - 1) / WARPS, warp = threadIdx.x / WARP;
  int tree = blockIdx.y, feature = blockIdx.x % groups * WARPS + warp;
  if (feature >= trees.n_features) return;
  Cells cells(trees, scan, level, above, blockIdx.x / groups, tree, feature);
  if (trees.nodes[cells.node].role == UNUSED) return;
  Search<PLAIN> search = {trees, cells, tree, !PLAIN && trees.monotone ? trees.monotone[feature] : 0,
                          carries + warp * trees.n_planes, {-POSITIVE_INFINITY, 0}};
  bool is_light = PLAIN && trees.sums[cells.node].h * trees.units[tree].y < 2 * trees.least_hessian;
  if (cells.is_used && !is_light) {
    bool is_allowed = !scan.allowed || scan.allowed[((i64)tree * level.width + cells.position) * trees.n_features + feature];
    if (is_allowed && !trees.categorical[feature]) {
      search.try_thresholds();
    } else {
      for (int plane = 0; cells.derived && plane < search.n_planes(); ++plane)
        for (int code = lane_id(); code < cells.n_codes; code += WARP) cells.keep(plane, code);
      if (is_allowed) search.try_categories(scan.order + cells.task * scan.n_ordered + scan.order_offsets[feature]);
    }
    search.best.settle_across_warp();
  }
  if (lane_id()) return;
  scan.scores[cells.task * trees.n_features + feature] = search.best.score;
  scan.keys[cells.task * trees.n_features + feature] = search.best.key;
}

// Launch: grid (nodes * ceil(n_features / 4), n_trees), block 128.
extern "C" __global__ void __launch_bounds__(WARPS * WARP) scan_features_plain(Trees trees, Scan scan, Level level, Level above) {
  scan_feature<true>(trees, scan, level, above, nullptr);
}

// Launch: the same, with 64 bytes of shared memory a plane.
extern "C" __global__ void __launch_bounds__(WARPS * WARP) scan_features(Trees trees, Scan scan, Level level, Level above) {
  extern __shared__ Sums carries[];
  scan_feature<false>(trees, scan, level, above, carries);
}

// Launch: grid (nodes, n_trees), block 32.
extern "C" __global__ void pick_splits(Trees trees, Scan scan, Level level, Level above) {
  int tree = blockIdx.y;
  Cells any(trees, scan, level, above, blockIdx.x, tree, 0);
  Node& node = trees.nodes[any.node];
  if (node.role == UNUSED) return;
  Best best = {-POSITIVE_INFINITY, 0};
#pragma unroll 4
  for (int feature = lane_id(); feature < trees.n_features; feature += WARP)
    best.offer(scan.scores[any.task * trees.n_features + feature], feature);
  best.settle_across_warp();
  if (best.score == -POSITIVE_INFINITY) return;

  int feature = best.key, key = scan.keys[any.task * trees.n_features + feature], step = key % SECOND_SWEEP;
  Cells cells(trees, scan, level, above, blockIdx.x, tree, feature);
  bool is_second = key >= SECOND_SWEEP, by_set = trees.categorical[feature], missing_left = is_second;
  // Items begin:end go right. Item i has code i + 1, or code order[i] + 1 in a partition.
  int bin = is_second ? LAST_CODE - step : step, begin = bin, end = cells.n_codes - 1, n = cells.n_codes - 2;
  const u16* order = nullptr;
  if (by_set && n < trees.max_cat_to_onehot) {
    begin = key / 2, end = begin + 1, missing_left = !(key & 1);
  } else if (by_set) {
    order = scan.order + cells.task * scan.n_ordered + scan.order_offsets[feature];
    begin = 0, end = is_second ? n - 1 - step : step + 1, missing_left = !is_second;
  }
  if (by_set) {
    u32* set = trees.sets + cells.node * trees.set_words;
    for (int word = lane_id(); word < trees.set_words; word += WARP) set[word] = 0;
    __syncwarp();
    for (int i = begin + lane_id(); i < end; i += WARP) {
      int category = order ? order[i] : i;
      atomicOr(set + category / 32, 1u << category % 32);
    }
  }
  for (int plane = 0; plane < trees.n_planes; ++plane) {
    Sums right = lane_id() || missing_left ? Sums{0, 0} : cells(plane, 0);
#pragma unroll 4
    for (int i = begin + lane_id(); i < end; i += WARP) right = right + cells(plane, (order ? order[i] : i) + 1);
    right = {warp_sum(right.g), warp_sum(right.h)};
    i64 at = cells.node * trees.n_planes + plane;
    if (!lane_id()) trees.left_sums[at] = trees.sums[at] - right;
  }
  if (lane_id()) return;
  node.feature = feature, node.bin = by_set ? 0 : bin, node.missing_left = missing_left;
  trees.gain[cells.node] = best.score;
}
