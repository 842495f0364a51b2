// Finds each node's best split of a categorical feature. Twin: gpuboost/backends/numpy/categories.py,
// which explains the three rules.
//
// Layout
//   lanes  Lane [n_lanes]: `column` is the feature's first word among the offered sets, and
//          `counter` its first place in the spill arrays
//   spill_keys, spill_codes  [n_nodes, n_trees, n_spilt]: for features that shared memory cannot hold
// Launch: grid (nodes * n_lanes, n_trees), block a multiple of 32, shared 16 * n_planes + 10 * room.
#include "scan.cuh"

#define SIGNAL_UNIT 0x1p12
#define LARGEST_SIGNAL 0x1p24

struct Categories {
  const Lane* lanes;
  double* spill_keys;
  u16* spill_codes;
  int n_lanes;
  int first_offer;
  int n_spilt;
  int room;
};

// The listed codes begin:end, or else one code, go right; so do missing values if `missing_right`.
struct Side {
  int begin, end, code;
  bool missing_right;
};

struct Search {
  const Trees& trees;
  const Cells& cells;
  Sums* carries;  // [n_planes]
  double* keys;
  u16* codes;  // With their keys.
  int n_categories, direction;

  __device__ Sums total(int plane) const { return trees.sums[cells.node * trees.n_planes + plane]; }
  __device__ double2 real(int plane, Sums sums) const { return in_real(sums, trees.units[cells.tree * trees.n_planes + plane]); }
  __device__ static Best best_of_block(Best own) { return block_reduce(own, Best::none(), [](Best a, Best b) { return Best::of(a, b); }); }

  // The score of a split whose left side is left(plane).
  template <class Left> __device__ double score(Left left) const {
    Candidate candidate;
    for (int plane = 0; plane < trees.n_planes; ++plane)
      candidate.add(trees, plane, real(plane, left(plane)), real(plane, total(plane)), trees.bounds + cells.node * trees.leaf_size, direction);
    return candidate.result(trees);
  }

  // The best of the splits whose left side is left(plane, sums of code_at(0) to code_at(i)), for i < count.
  template <class CodeAt, class Left> __device__ Best best_prefix(int count, CodeAt code_at, Left left) const {
    Best best = Best::none();
    for (int start = 0; start < count; start += blockDim.x) {
      int i = start + threadIdx.x, code = code_at(min(i, count - 1));
      double own = score([&](int plane) {
        Sums carry = start ? carries[plane] : Sums{0, 0}, through = block_prefix(cells(plane, code), carry);
        if (start + (int)blockDim.x < count) {
          __syncthreads();
          if (!threadIdx.x) carries[plane] = carry;
          __syncthreads();
        }
        return left(plane, through);
      });
      if (i < count) best = Best::of(best, {own, (u64)i});
    }
    return best_of_block(best);
  }

  // A bitonic network whose every exchange puts the smaller first, so `count` needs no padding.
  __device__ void sort(int count) const {
    for (int size = 2; size / 2 < count; size *= 2)
      for (int gap = size / 2; gap; gap /= 2) {
        __syncthreads();
        for (int pair = threadIdx.x;; pair += blockDim.x) {
          int a = 2 * pair - (pair & (gap - 1)), b = a ^ (gap == size / 2 ? size - 1 : gap);
          if (a >= count) break;
          if (b >= count) continue;
          double key_a = keys[a], key_b = keys[b];
          u16 code_a = codes[a], code_b = codes[b];
          if ((key_a < key_b) | ((key_a == key_b) & (code_a < code_b))) continue;
          keys[a] = key_b, keys[b] = key_a;
          codes[a] = code_b, codes[b] = code_a;
        }
      }
    __syncthreads();
  }

  __device__ void list_every_category() const {
    for (int i = threadIdx.x; i < n_categories; i += blockDim.x) codes[i] = i + 1;
    __syncthreads();
  }

  __device__ double split_in_order(Side& side) const {
    list_every_category();
    Best best = Best::none();
    for (int missing_left = 0; missing_left < 2; ++missing_left) {
      Best own = best_prefix(n_categories + 1, [](int code) { return code; },
                             [&](int plane, Sums through) { return missing_left ? through : through - cells(plane, 0); });
      if (own.score > best.score) best = own, side = {(int)own.order, n_categories, -1, !missing_left};
    }
    return best.score;
  }

  __device__ double split_as_xgboost(Side& side) const {
    int n = n_categories;
    list_every_category();
    Best best = Best::none();
    if (n < trees.max_cat_to_onehot) {
      for (int i = threadIdx.x; i < 2 * n; i += blockDim.x)
        best = Best::of(best, {score([&](int plane) { return total(plane) - cells(plane, i / 2 + 1) - (i & 1 ? cells(plane, 0) : Sums{0, 0}); }), (u64)i});
      best = best_of_block(best);
      side = {0, 0, (int)(best.order / 2) + 1, (best.order & 1) != 0};
      return best.score;
    }
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
      double key = 0;
      for (int plane = 0; plane < trees.leaf_size; ++plane) {
        double weight = leaf_weight(trees, real(plane, cells(plane, i + 1)));
        key += trees.leaf_size == 1 ? weight : weight * trees.weights[cells.node * trees.leaf_size + plane];
      }
      keys[i] = key;
    }
    sort(n);
    // The lightest categories go right; then the heaviest go left, where unknown ones always go.
    for (int backward = 0; backward < 2; ++backward) {
      Best own = best_prefix(min(n, trees.max_cat_threshold) - 1, [&](int i) { return codes[backward ? n - 1 - i : i]; },
                             [&](int plane, Sums apart) { return backward ? apart + cells(plane, n + 1) : total(plane) - apart; });
      if (own.score > best.score) best = own, side = {0, backward ? n - 1 - (int)own.order : (int)own.order + 1, -1, backward != 0};
    }
    return best.score;
  }

  // A cell's gradient beyond its share of the node's, and its hessian.
  __device__ double2 excess(int plane, int code) const {
    double2 all = real(plane, total(plane)), own = real(plane, cells(plane, code));
    return make_double2(all.y > 0 ? own.x - all.x / all.y * own.y : own.x, own.y);
  }

  // `squares` reads the histogram's last cell as code 0. Lists the `count` codes that have rows.
  __device__ double split_less_noise(const Cells& squares, Side& side, int& count) const {
    __shared__ int n_listed;
    double noise = 0, own_score = node_score(trees, cells.tree, cells.node);
    for (int plane = 0; plane < trees.leaf_size; ++plane) {
      double2 all = real(plane, total(plane));
      Sums last = squares(plane, 0);
      double rows = max(last.h, 2LL), square_sum = last.g * trees.square_units[cells.tree * trees.n_planes + plane];
      if (all.y > 0) noise += fmax(rows * square_sum - all.x * all.x, 0.0) / ((rows - 1) * all.y);
    }
    auto discounted = [&](double score, double share, double toll) {
      double gain = share * fmax(score - own_score, 0.0) - toll;
      return gain > 0 ? own_score + gain : -POSITIVE_INFINITY;
    };
    if (!threadIdx.x) n_listed = 0;
    __syncthreads();
    for (int code = threadIdx.x; code - lane_id() <= n_categories; code += blockDim.x) {
      bool has_rows = code <= n_categories && cells.any(trees, code);
      u32 found = __ballot_sync(ALL_LANES, has_rows);
      int first = of_lane(lane_id() ? 0 : atomicAdd(&n_listed, __popc(found)), 0);
      if (has_rows) codes[first + lanes_before(found)] = code;
    }
    __syncthreads();
    count = n_listed;

    Best alone = Best::none();
    i64 spread = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      int code = codes[i];
      alone = Best::of(alone, {score([&](int plane) { return total(plane) - cells(plane, code); }), (u64)code});
      double gain = 0;
      for (int plane = 0; plane < trees.leaf_size; ++plane) {
        double2 own = excess(plane, code);
        if (own.y > 0) gain += own.x * own.x / own.y;
      }
      if (gain > 0) spread += __double2ll_rn(fmin(gain / noise, LARGEST_SIGNAL) * SIGNAL_UNIT);
    }
    alone = best_of_block(alone), spread = block_sum(spread);
    double freedom = max(count - 1, 1), best = discounted(alone.score, 1, noise * widen(to_float(log(freedom))));
    side = {0, 0, (int)alone.order, false};
    double signal = 1 - freedom * SIGNAL_UNIT / spread;
    if (count < 4 || !(signal > 0)) return best;

    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      double key = 0;
      for (int plane = 0; plane < trees.leaf_size; ++plane) {
        double2 own = excess(plane, codes[i]);
        double step = own.y > 0 ? own.x / (own.y + trees.reg_lambda) : 0;
        key += trees.leaf_size > 1 && alone.exists() ? step * excess(plane, alone.order).x : step;
      }
      keys[i] = key;
    }
    sort(count);
    Best prefix = best_prefix(count - 1, [&](int i) { return codes[i]; }, [&](int plane, Sums apart) { return total(plane) - apart; });
    double score = discounted(prefix.score, signal * signal, 0);
    if (score > best) best = score, side = {0, (int)prefix.order + 1, -1, false};
    return best;
  }
};

extern "C" __global__ void __launch_bounds__(512) scan_categories(Trees trees, Scan scan, Level level, Level above, Categories job) {
  extern __shared__ Sums shared[];
  int index = blockIdx.x / job.n_lanes, offer_index = job.first_offer + blockIdx.x % job.n_lanes;
  Lane lane = job.lanes[blockIdx.x % job.n_lanes];
  Cells cells(trees, scan, level, above, index, lane);
  Cells squares(trees, scan, level, above, index, Lane{scan.n_cells - 1, 1, 1, lane.feature});
  if (!cells.is_open) return;
  for (int plane = 0; cells.derived && plane < trees.n_planes; ++plane) {
    if (trees.discounts_noise && !(blockIdx.x % job.n_lanes) && !threadIdx.x) squares.keep(plane, 0);
    for (int code = threadIdx.x; cells.is_built && code < lane.n_codes; code += blockDim.x) cells.keep(plane, code);
  }
  int n = lane.n_codes - 2, count = n, direction = trees.monotone ? trees.monotone[lane.feature] : 0;
  i64 spilt = cells.task * job.n_spilt + lane.counter;
  double* keys = (double*)(shared + trees.n_planes);
  Search search = {trees, cells, shared, n < job.room ? keys : job.spill_keys + spilt,
                   n < job.room ? (u16*)(keys + job.room) : job.spill_codes + spilt, n, direction};
  Side side = {};
  Offer offer = {-POSITIVE_INFINITY, lane.feature, 0, 0, lane.column, (lane.n_codes + 31) / 32};
  if (cells.is_allowed)
    offer.score = direction ? search.split_in_order(side) : trees.discounts_noise ? search.split_less_noise(squares, side, count) : search.split_as_xgboost(side);

  if (offer.score > -POSITIVE_INFINITY) {
    bool lists_missing = trees.discounts_noise && !direction, swaps = false;
    auto goes_right = [&](int i) { return (search.codes[i] == side.code || (i >= side.begin && i < side.end)) != swaps; };
    // Where the right side is the heavier, the sides swap, so that what is not listed joins that one.
    for (;;) {
      double lead = 0;
      for (int plane = 0; plane < trees.n_planes; ++plane) {
        Sums right = !threadIdx.x && !lists_missing && side.missing_right != swaps ? cells(plane, 0) : Sums{0, 0};
        for (int i = threadIdx.x; i < count; i += blockDim.x)
          if (goes_right(i)) right = right + cells(plane, search.codes[i]);
        right = block_sum(right);
        if (!threadIdx.x) offered_sums(trees, scan, cells, offer_index)[plane] = search.total(plane) - right;
        if (plane < trees.leaf_size) lead += search.real(plane, search.total(plane) - right - right).y;
      }
      if (swaps || lead >= 0 || !(trees.discounts_noise || direction)) break;
      swaps = true;
    }
    u32* set = scan.sets + cells.task * scan.n_words + offer.first_word;
    for (int word = threadIdx.x; word < offer.n_words; word += blockDim.x) set[word] = 0;
    __syncthreads();
    bool missing_right = !lists_missing && side.missing_right != swaps;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      int category = search.codes[i] - 1;
      if (goes_right(i) && category >= 0) atomicOr(set + category / 32, 1u << category % 32);
      missing_right |= goes_right(i) && category < 0;
    }
    missing_right = __syncthreads_or(missing_right);
    offer.bin = direction && swaps;
    offer.missing_left = cells.any(trees, 0) ? !missing_right : NONE_MISSING;
  }
  if (threadIdx.x < WARP) make_offer(trees, scan, cells, offer_index, offer);
}
