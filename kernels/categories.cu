// Finds each node's best split of a categorical feature. Twin: gpuboost/backends/numpy/categories.py,
// which explains the three rules.
//
// Layout
//   lanes  Lane [n_lanes]: `column` is the feature's first word among the offered sets, and
//          `counter` its first place in the spill arrays
//   spill_keys, spill_codes  [n_nodes, n_trees, n_spilt]: for features that shared memory cannot hold
// Launch: grid (nodes * n_lanes, n_trees), block a multiple of 32, shared 16 * n_channels + 10 * n_staged,
// or 2 * n_staged under the default rule, which sorts nothing.
#include "scan.cuh"

#define SIGNAL_UNIT 0x1p12
#define LARGEST_SIGNAL 0x1p24
#define FINEST_OCTAVE -9
#define STAYS_LEFT 0xffff  // A rank: the code goes left even if the sides swap.
#define UNRANKED 0xfffe

struct Categories {
  const Lane* lanes;
  double* spill_keys;
  u16* spill_codes;
  int n_lanes;
  int first_offer;
  int n_spilt;
  int n_staged;
};

// What goes right: the codes of ranks begin:end, `code`, and missing values if `missing_right`.
struct Side {
  int begin, end, code;
  bool missing_right;
  bool is_summed;  // `first_right` holds the right side's first channel.
  Sums first_right;
};

// Two 32-bit additions. In shared memory a 64-bit one is a loop of exchanges.
__device__ inline void add_shared(i64* total, i64 term) {
  u32 low = term, before = atomicAdd((u32*)total, low);
  atomicAdd((u32*)total + 1, (u32)(term >> 32) + (before + low < low));
}

struct Search {
  const Trees& trees;
  const Cells& cells;
  Sums* carries;  // [n_channels]
  double* keys;
  u16* codes;  // With their keys.
  u16* ranks;  // Of each code. They take the place of the keys.
  int n_categories, direction;
  Sums first_total;
  double2 first_scales;

  __device__ Sums total(int channel) const { return channel ? trees.sums[cells.node * trees.n_channels + channel] : first_total; }
  __device__ double2 real(int channel, Sums sums) const { return in_real(sums, channel ? trees.fixed_point_scale[cells.tree * trees.n_channels + channel] : first_scales); }
  __device__ static Best best_of_block(Best own) { return block_reduce(own, Best::none(), [](Best a, Best b) { return Best::of(a, b); }); }

  // The score of a split whose left side is left(channel).
  template <class Left> __device__ double score(Left left) const {
    Candidate candidate;
    for (int channel = 0; channel < trees.n_channels; ++channel)
      candidate.add(trees, channel, real(channel, left(channel)), real(channel, total(channel)), trees.bounds + cells.node * trees.leaf_size, direction);
    return candidate.result(trees);
  }

  // The best of the splits whose left side is left(channel, sums of code_at(0) to code_at(i)), for i < count.
  template <class CodeAt, class Left> __device__ Best best_prefix(int count, CodeAt code_at, Left left) const {
    Best best = Best::none();
    for (int start = 0; start < count; start += blockDim.x) {
      int i = start + threadIdx.x, code = code_at(min(i, count - 1));
      double own = score([&](int channel) {
        Sums carry = start ? carries[channel] : Sums{0, 0}, through = block_prefix(cells(channel, code), carry);
        if (start + (int)blockDim.x < count) {
          __syncthreads();
          if (!threadIdx.x) carries[channel] = carry;
          __syncthreads();
        }
        return left(channel, through);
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

  template <class CodeAt> __device__ void rank_categories(CodeAt code_at) const {
    for (int i = threadIdx.x; i < n_categories; i += blockDim.x) ranks[code_at(i)] = i;
    if (!threadIdx.x) ranks[0] = UNRANKED;
  }

  __device__ double split_in_order(Side& side) const {
    rank_categories([](int i) { return i + 1; });
    Best best = Best::none();
    for (int missing_left = 0; missing_left < 2; ++missing_left) {
      Best own = best_prefix(n_categories + 1, [](int code) { return code; },
                             [&](int channel, Sums through) { return missing_left ? through : through - cells(channel, 0); });
      if (own.score > best.score) best = own, side = {(int)own.order, n_categories, -1, !missing_left};
    }
    return best.score;
  }

  __device__ double split_as_xgboost(Side& side) const {
    int n = n_categories;
    Best best = Best::none();
    if (n < trees.max_cat_to_onehot) {
      rank_categories([](int i) { return i + 1; });
      for (int i = threadIdx.x; i < 2 * n; i += blockDim.x)
        best = Best::of(best, {score([&](int channel) { return total(channel) - cells(channel, i / 2 + 1) - (i & 1 ? cells(channel, 0) : Sums{0, 0}); }), (u64)i});
      best = best_of_block(best);
      side = {0, 0, (int)(best.order / 2) + 1, (best.order & 1) != 0};
      return best.score;
    }
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
      double key = 0;
      for (int channel = 0; channel < trees.leaf_size; ++channel) {
        double weight = leaf_weight(trees, real(channel, cells(channel, i + 1)));
        key += trees.leaf_size == 1 ? weight : weight * trees.weights[cells.node * trees.leaf_size + channel];
      }
      keys[i] = key, codes[i] = i + 1;
    }
    sort(n);
    rank_categories([&](int i) { return codes[i]; });
    // The lightest categories go right; then the heaviest go left, where unknown ones always go.
    for (int backward = 0; backward < 2; ++backward) {
      Best own = best_prefix(min(n, trees.max_cat_threshold) - 1, [&](int i) { return codes[backward ? n - 1 - i : i]; },
                             [&](int channel, Sums apart) { return backward ? apart + cells(channel, n + 1) : total(channel) - apart; });
      if (own.score > best.score) best = own, side = {0, backward ? n - 1 - (int)own.order : (int)own.order + 1, -1, backward != 0};
    }
    return best.score;
  }

  // A cell's gradient beyond its share of the node's, and its hessian.
  __device__ double2 excess(int channel, Sums cell, double first_mean) const {
    double2 own = real(channel, cell);
    return make_double2(own.x - (channel ? mean(channel) : first_mean) * own.y, own.y);
  }
  __device__ double mean(int channel) const {
    double2 all = real(channel, total(channel));
    return all.y > 0 ? all.x / all.y : 0;
  }

  // Calls visit(code, cell_of) for whole warps of codes, where cell_of(channel) gives a code's cell. Codes
  // past the last category get empty ones. `channel` is read one turn ahead.
  template <class Visit> __device__ void for_each_code(int channel, Visit visit) const {
    auto read = [&](int channel, int code) { return code <= n_categories ? cells(channel, code) : Sums{0, 0}; };
    Sums next = read(channel, threadIdx.x);
    for (int code = threadIdx.x; code - lane_id() <= n_categories; code += blockDim.x) {
      Sums cell = next;
      next = read(channel, code + blockDim.x);
      visit(code, [&](int other) { return other == channel ? cell : read(other, code); });
    }
  }

  // The best of the splits that send the lowest ranks right, and its right side's first channel. Each
  // warp finds it. rank_of is called as by for_each_code, and gives a rank under 32.
  template <class RankOf> __device__ Best best_ranks(RankOf rank_of, Sums& first_right) const {
    __shared__ Sums of_ranks[WARP];
    double own = score([&](int channel) {
      if (channel) __syncthreads();
      if (threadIdx.x < WARP) of_ranks[threadIdx.x] = {0, 0};
      __syncthreads();
      for_each_code(channel, [&](int code, auto cell_of) {
        int rank = channel ? 0 : rank_of(code, cell_of);
        if (code > n_categories || ranks[code] == STAYS_LEFT) return;
        if (channel) rank = ranks[code];
        else ranks[code] = rank;
        add_shared(&of_ranks[rank].g, cell_of(channel).g), add_shared(&of_ranks[rank].h, cell_of(channel).h);
      });
      __syncthreads();
      Sums right = warp_prefix(of_ranks[lane_id()]);
      if (!channel) first_right = right;
      return total(channel) - right;
    });
    Best best = warp_reduce(Best{own, (u64)lane_id()}, [](Best a, Best b) { return Best::of(a, b); });
    first_right = of_lane(first_right, best.order);
    return best;
  }

  // `squares` reads the histogram's last cell as code 0.
  __device__ double split_less_noise(const Cells& squares, Side& side) const {
    double noise = 0, mass = 0, own_score = node_score(trees, cells.tree, cells.node), first_mean = mean(0);
    for (int channel = 0; channel < trees.leaf_size; ++channel) {
      double2 all = real(channel, total(channel));
      Sums last = squares(channel, 0);
      double rows = max(last.h, 2LL), square_sum = last.g * trees.square_scale[cells.tree * trees.n_channels + channel];
      if (all.y > 0) noise += fmax(rows * square_sum - all.x * all.x, 0.0) / ((rows - 1) * all.y);
      mass += all.y;
    }
    auto discounted = [&](double score, double share, double toll) {
      double gain = share * fmax(score - own_score, 0.0) - toll;
      return gain > 0 ? own_score + gain : -POSITIVE_INFINITY;
    };

    Best alone = Best::none();
    Sums tally = {0, 0};  // The spread, and the codes that have rows.
    double per_noise = 1 / noise;
    for_each_code(0, [&](int code, auto cell_of) {
      bool has_rows = false;
      for (int channel = 0; channel < trees.n_channels; ++channel) has_rows |= cell_of(channel).any();
      if (has_rows) {
        alone = Best::of(alone, {score([&](int channel) { return total(channel) - cell_of(channel); }), (u64)code});
        double gain = 0;
        for (int channel = 0; channel < trees.leaf_size; ++channel) {
          double2 own = excess(channel, cell_of(channel), first_mean);
          if (own.y > 0) gain += own.x * own.x / own.y;
        }
        tally = tally + Sums{gain > 0 ? __double2ll_rn(fmin(gain * per_noise, LARGEST_SIGNAL) * SIGNAL_UNIT) : 0, 1};
      }
      if (code <= n_categories) ranks[code] = has_rows ? UNRANKED : STAYS_LEFT;
    });
    alone = best_of_block(alone), tally = block_sum(tally);
    int count = tally.h;
    double spread = tally.g / SIGNAL_UNIT, freedom = max(count - 1, 1), signal = 1 - freedom / spread;
    double best = discounted(alone.score, 1, noise * widen(to_float(log(freedom))));
    side = {0, 0, (int)alone.order, false, true, cells(0, alone.exists() ? alone.order : 0)};
    if (count < 4 || !(signal > 0)) return best;

    auto lead = [&](int channel) { return trees.leaf_size > 1 && alone.exists() ? excess(channel, cells(channel, alone.order), first_mean).x : 1; };
    double length = 0;
    for (int channel = 0; channel < trees.leaf_size; ++channel) length += lead(channel) * lead(channel);
    double per_typical = mass / fmax(spread * noise * length * trees.leaf_size, 0x1p-500);
    auto rank_of = [&](int code, auto cell_of) {
      double key = 0;
      for (int channel = 0; channel < trees.leaf_size; ++channel) {
        double2 own = excess(channel, cell_of(channel), first_mean);
        if (own.y > 0) key += own.x / (own.y + trees.reg_lambda) * lead(channel);
      }
      if (n_categories + 2 <= WARP) {
        int below = 0;
#pragma unroll 4
        for (int other = 0; other <= n_categories; ++other) {
          double rival = of_lane(key, other);
          below += (rival < key) | ((rival == key) & (other < code));
        }
        return below;
      }
      int octave = (int)(__double_as_longlong(key * key * per_typical) >> 52) - 1022 - FINEST_OCTAVE;
      octave = min(max(octave, 0), WARP / 2 - 1);
      return key < 0 ? WARP / 2 - 1 - octave : WARP / 2 + octave;
    };
    Sums right;
    Best prefix = best_ranks(rank_of, right);
    double score = discounted(prefix.score, signal * signal, 0);
    if (score > best) best = score, side = {0, (int)prefix.order + 1, -1, false, true, right};
    return best;
  }

  // Writes the split's set and left sums. Where the right side is the heavier, the sides swap, so
  // that what is not listed joins that one.
  __device__ void fill(Offer& offer, Side side, u32* set, Sums* left_sums) const {
    auto is_chosen = [&](int code) {
      int rank = ranks[code];
      return (rank >= side.begin && rank < side.end) | (code == side.code) | (!code && side.missing_right);
    };
    __syncthreads();
    double lead = 0;
    for (int channel = 0; channel < trees.n_channels; ++channel) {
      Sums right = side.first_right;
      if (channel || !side.is_summed) {
        right = {0, 0};
        for (int code = threadIdx.x; code <= n_categories; code += blockDim.x)
          if (is_chosen(code)) right = right + cells(channel, code);
        right = block_sum(right);
      }
      if (!channel) side.first_right = right;
      else if (!threadIdx.x) left_sums[channel] = right;
      if (channel < trees.leaf_size) lead += real(channel, total(channel) - right - right).y;
    }
    bool swaps = lead < 0 && (trees.discounts_noise || direction);
    for (int channel = 0; !threadIdx.x && channel < trees.n_channels; ++channel) {
      Sums right = channel ? left_sums[channel] : side.first_right;
      left_sums[channel] = swaps ? right + cells(channel, n_categories + 1) : total(channel) - right;
    }
    auto goes_right = [&](int code) { return code <= n_categories && ranks[code] != STAYS_LEFT && is_chosen(code) != swaps; };
    for (int category = threadIdx.x; category / WARP < offer.n_words; category += blockDim.x)
      if (u32 word = __ballot_sync(ALL_LANES, goes_right(category + 1)); !lane_id()) set[category / WARP] = word;
    offer.bin = direction && swaps;
    offer.missing_left = cells.any(trees, 0) ? !goes_right(0) : NONE_MISSING;
    __syncthreads();
  }
};

__device__ __forceinline__ void search_categories(const Trees& trees, const Scan& scan, const Level& level, const Level& above, const Categories& job) {
  extern __shared__ Sums shared[];
  int index = blockIdx.x / job.n_lanes, offer_index = job.first_offer + blockIdx.x % job.n_lanes;
  Lane lane = job.lanes[blockIdx.x % job.n_lanes];
  Cells cells(trees, scan, level, above, index, lane);
  Cells squares(trees, scan, level, above, index, Lane{scan.n_cells - 1, 1, 1, lane.feature});
  int n = lane.n_codes - 2, direction = trees.monotone ? trees.monotone[lane.feature] : 0;
  i64 spilt = cells.task * job.n_spilt + lane.counter;
  double* keys = n < job.n_staged ? (double*)(shared + trees.n_channels) : job.spill_keys + spilt;
  Search search = {trees, cells, shared, keys, n < job.n_staged ? (u16*)(keys + job.n_staged) : job.spill_codes + spilt, (u16*)keys, n, direction,
                   trees.sums[cells.node * trees.n_channels], trees.fixed_point_scale[cells.tree * trees.n_channels]};
  if (!cells.is_open) return;
  Side side = {};
  Offer offer = {-POSITIVE_INFINITY, lane.feature, 0, 0, lane.column, (lane.n_codes + 31) / 32};
  if (cells.is_allowed)
    offer.score = direction ? search.split_in_order(side) : trees.discounts_noise ? search.split_less_noise(squares, side) : search.split_as_xgboost(side);
  if (offer.score > -POSITIVE_INFINITY)
    search.fill(offer, side, scan.sets + cells.task * scan.n_words + offer.first_word, offered_sums(trees, scan, cells, offer_index));
  for (int channel = 0; cells.derived && channel < trees.n_channels; ++channel) {
    if (trees.discounts_noise && !(blockIdx.x % job.n_lanes) && !threadIdx.x) squares.keep(channel, 0);
    for (int first = 0; cells.is_built && first < lane.n_codes; first += 4 * blockDim.x) {
      Sums held[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) held[j] = cells(channel, min(first + j * blockDim.x + threadIdx.x, lane.n_codes - 1));
#pragma unroll
      for (int j = 0; j < 4; ++j)
        if (int code = first + j * blockDim.x + threadIdx.x; code < lane.n_codes) cells.derived[cells.place(channel, code)] = held[j];
    }
  }
  if (threadIdx.x < WARP) make_offer(trees, scan, cells, offer_index, offer);
}

extern "C" __global__ void __launch_bounds__(512) scan_categories(Trees trees, Scan scan, Level level, Level above, Categories job) {
  search_categories(trees, scan, level, above, job);
}

// For the default rule, one channel, and no limits on weights. Knowing that, the compiler drops the rest.
extern "C" __global__ void __launch_bounds__(1024) scan_plain_categories(Trees trees, Scan scan, Level level, Level above, Categories job) {
  trees.n_channels = trees.leaf_size = trees.is_plain = trees.discounts_noise = 1, trees.monotone = nullptr;
  search_categories(trees, scan, level, above, job);
}
