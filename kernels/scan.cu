// Finds each node's best threshold in its histogram. Twin: gpuboost/backends/numpy/scan.py.
//
// A block takes a panel: up to 8 features whose cells are interleaved. A thread takes a run of one
// feature's codes, so a warp reads whole cache lines and adds up most of the prefix in registers.
//
// Layout
//   panels  Lane [n_panels, 8]   the first lane of each has the most codes
// Launch: grid (nodes * n_panels, n_trees), block 256.
#include "scan.cuh"

#define PANEL 8
#define THREADS 256
#define WARPS (THREADS / WARP)
#define RUNS (THREADS / PANEL)

// Orders ties: by feature, then missing right with bins rising, then missing left with bins falling.
struct Threshold {
  int feature, bin;
  bool missing_left, has_missing;

  __device__ u64 order() const { return (u64)feature << 32 | (missing_left ? 0x1ffff - bin : bin) << 1 | has_missing; }
  __device__ static Threshold of(u64 order) {
    int key = (u32)order >> 1;
    return {(int)(order >> 32), key > 0xffff ? 0x1ffff - key : key, key > 0xffff, (order & 1) != 0};
  }
  __device__ Offer offer(double score) const { return {score, feature, bin, has_missing ? missing_left : NONE_MISSING, 0, 0}; }
};

// Reads RUN cells from `first` on, with zeros from `n_codes` on.
template <int RUN> __device__ __forceinline__ void read_run(const Cells& cells, int channel, int first, int n_codes, bool keeps, Sums (&run)[RUN]) {
  i64 at = cells.place(channel, first);
  int count = n_codes - first;
  const Sums* built = cells.built + at;
#pragma unroll
  for (int j = 0; j < RUN; ++j) run[j] = j < count ? built[j * cells.step] : Sums{0, 0};
  if (cells.parent) {
    const Sums* parent = cells.parent + at;
    Sums whole[RUN];
#pragma unroll
    for (int j = 0; j < RUN; ++j) whole[j] = j < count ? parent[j * cells.step] : Sums{0, 0};
#pragma unroll
    for (int j = 0; j < RUN; ++j) run[j] = whole[j] - run[j];
  }
  if (keeps && cells.derived) {
    Sums* derived = cells.derived + at;
#pragma unroll
    for (int j = 0; j < RUN; ++j)
      if (j < count) derived[j * cells.step] = run[j];
  }
}

// Returns `carry` plus the runs before this thread's. If `goes_on`, adds all the runs to `carry`.
// The whole block must call, and pass a barrier before it calls again.
template <int RUN> __device__ __forceinline__ Sums sums_before(const Sums (&run)[RUN], Sums& carry, bool goes_on) {
  __shared__ Sums of_warps[WARPS][PANEL];
  int warp = threadIdx.x / WARP, lane = threadIdx.x % PANEL;
  Sums own = run[0];
#pragma unroll
  for (int j = 1; j < RUN; ++j) own = own + run[j];
  Sums through = warp_prefix(own, PANEL), before = carry + through - own;
  if (lane_id() >= WARP - PANEL) of_warps[warp][lane] = through;
  __syncthreads();
#pragma unroll
  for (int other = 0; other < WARPS - 1; ++other)
    if (other < warp) before = before + of_warps[other][lane];
  if (goes_on)
    for (int other = 0; other < WARPS; ++other) carry = carry + of_warps[other][lane];
  return before;
}

// Scores splits in float32 and in units, to within 2^-20 of the score and 2^-22. Most GPUs are 64
// times slower in float64, so only the splits that may be the best get their exact score.
struct RoughScore {
  Sums total;
  i64 least_hessian, whole_alpha;
  float lambda, alpha_fraction;

  __device__ RoughScore(const Trees& trees, Sums total, double2 scales) : total(total) {
    double alpha = fmin(trees.reg_alpha * inverse(scales.x), 0x1p60);
    least_hessian = max((i64)ceil(fmin(trees.least_hessian * inverse(scales.y), 0x1p60)), 1LL);
    lambda = trees.reg_lambda * inverse(scales.y);
    whole_alpha = alpha, alpha_fraction = alpha - whole_alpha;
  }
  template <bool SHRINKS> __device__ float of_side(Sums sums) const {
    float g = SHRINKS ? fmaxf((float)(max(sums.g, -sums.g) - whole_alpha) - alpha_fraction, 0) : (float)sums.g;
    return __fdividef(g * g, (float)sums.h + lambda);
  }
  // Negative if the split is not allowed.
  template <bool SHRINKS> __device__ float of_split(Sums left, bool is_wanted) const {
    Sums right = total - left;
    float score = of_side<SHRINKS>(left) + of_side<SHRINKS>(right);
    return is_wanted & (left.h >= least_hessian) & (right.h >= least_hessian) ? score : -1;
  }
  __device__ static float least_rival(float best) { return fmaxf(best * (1 - 0x1p-18f) - 0x1p-20f, 0); }
};

// One channel, and no limits on weights. An empty cell's splits tie with a neighbour's and lose, so
// only those just after a cell with rows are tried, or with missing left, just before one. SHRINKS
// allows for reg_alpha, and WIDE for more than 256 codes.
template <bool SHRINKS, bool WIDE>
__device__ __forceinline__ void search_plain(const Trees& trees, const Scan& scan, const Level& level, const Level& above, const Lane* panels, int n_panels) {
  const int RUN = 8;
  __shared__ float4 tops[WARPS / 4];
  __shared__ Best bests[WARPS];
  __shared__ Sums lefts[WARPS], missings[PANEL];
  int panel = blockIdx.x % n_panels, warp = threadIdx.x / WARP;
  Lane lane = panels[panel * PANEL + threadIdx.x % PANEL];
  Cells cells(trees, scan, level, above, blockIdx.x / n_panels, lane);
  Sums total = trees.sums[cells.node], carry = {0, 0}, best_left = {0, 0};
  double2 scales = trees.fixed_point_scale[cells.tree];
  if (!cells.is_open) return;
  int height = of_lane(lane.n_codes, 0), n_codes = cells.is_allowed || (cells.is_built && cells.derived) ? lane.n_codes : 0;
  RoughScore rough(trees, total, scales);
  Best best = Best::none();

  // A wide feature has a power of two of bins, as a rule, so its runs leave out the missing code.
  if (WIDE && threadIdx.x < PANEL) missings[threadIdx.x] = n_codes ? cells.keep(0, 0) : Sums{0, 0};
  for (int first = WIDE + threadIdx.x / PANEL * RUN, end = WIDE + RUNS * RUN;; first += RUNS * RUN, end += RUNS * RUN) {
    Sums run[RUN];
    read_run(cells, 0, first, n_codes, true, run);
    if (!first) missings[threadIdx.x] = run[0], run[0] = {0, 0};
    Sums before = sums_before(run, carry, WIDE && end < height), left = before, missing = missings[threadIdx.x % PANEL];
    bool has_missing = missing.any(), takes_part = cells.is_allowed && first < n_codes;
    float scores[2 * RUN], top = -1;
#pragma unroll
    for (int j = 0; j < 2 * RUN; ++j) scores[j] = -1;
    if (takes_part) {
#pragma unroll
      for (int j = 0; j < RUN; ++j) top = fmaxf(top, scores[j] = rough.of_split<SHRINKS>(left = left + run[j], run[j].any()));
    }
    if (takes_part && has_missing) {
      left = before + missing;
#pragma unroll
      for (int j = 0; j < RUN; left = left + run[j++]) top = fmaxf(top, scores[RUN + j] = rough.of_split<SHRINKS>(left, run[j].any()));
    }
    ((float*)tops)[warp] = warp_reduce(top, [](float a, float b) { return fmaxf(a, b); });
    __syncthreads();
    float4 a = tops[0], b = tops[1];
    float bar = rough.least_rival(fmaxf(fmaxf(fmaxf(a.x, a.y), fmaxf(a.z, a.w)), fmaxf(fmaxf(b.x, b.y), fmaxf(b.z, b.w))));
    u32 rivals = 0;
    if (top >= bar) {
#pragma unroll
      for (int j = 0; j < 2 * RUN; ++j) rivals |= (scores[j] >= bar) << j;
    }
    for (; rivals; rivals &= rivals - 1) {
      int rival = __ffs(rivals) - 1, missing_left = rival / RUN, last = rival % RUN - missing_left;
      left = missing_left ? before + missing : before;
#pragma unroll
      for (int j = 0; j < RUN; ++j)
        if (j <= last) left = left + run[j];
      double score = plain_score(trees, in_real(left, scales)) + plain_score(trees, in_real(total - left, scales));
      Best own = {score, Threshold{lane.feature, first + last, missing_left != 0, has_missing}.order()};
      if (own.beats(best)) best = own, best_left = left;
    }
    if (!WIDE || end >= height) break;
  }
  if (lane_id() == best_lane(best)) bests[warp] = best, lefts[warp] = best_left;
  __syncthreads();
  if (warp) return;
  int winner = best_lane(lane_id() < WARPS ? bests[lane_id()] : Best::none());
  if (!lane_id()) *offered_sums(trees, scan, cells, panel) = lefts[winner];
  make_offer(trees, scan, cells, panel, Threshold::of(bests[winner].order).offer(bests[winner].score));
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) scan_plain(Trees trees, Scan scan, Level level, Level above, const Lane* panels, int n_panels) {
  search_plain<false, false>(trees, scan, level, above, panels, n_panels);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) scan_plain_alpha(Trees trees, Scan scan, Level level, Level above, const Lane* panels, int n_panels) {
  search_plain<true, false>(trees, scan, level, above, panels, n_panels);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) scan_plain_wide(Trees trees, Scan scan, Level level, Level above, const Lane* panels, int n_panels) {
  search_plain<true, true>(trees, scan, level, above, panels, n_panels);
}

// Any number of channels, and any limits. carries Sums [blocks, n_channels, 8] is scratch.
template <int RUN> __device__ __forceinline__ void search_thresholds(
    const Trees& trees, const Scan& scan, const Level& level, const Level& above, const Lane* panels, int n_panels, Sums* carries) {
  int panel = blockIdx.x % n_panels, index = blockIdx.x / n_panels;
  Lane lane = panels[panel * PANEL + threadIdx.x % PANEL];
  Cells cells(trees, scan, level, above, index, lane);
  if (!cells.is_open) return;
  int height = of_lane(lane.n_codes, 0), n_codes = cells.is_built ? lane.n_codes : 0;
  int direction = trees.monotone ? trees.monotone[lane.feature] : 0;
  bool has_missing = cells.is_allowed && cells.any(trees, 0);
  const double2* bounds = trees.bounds + cells.node * trees.leaf_size;
  carries += (cells.task * n_panels + panel) * trees.n_channels * PANEL + threadIdx.x % PANEL;
  Best best = Best::none();

  for (int missing_left = 0; missing_left <= (__any_sync(ALL_LANES, has_missing) != 0); ++missing_left)
    for (int first = threadIdx.x / PANEL * RUN, start = 0; start < height; first += RUNS * RUN, start += RUNS * RUN) {
      bool takes_part = cells.is_allowed && first < n_codes && missing_left <= has_missing, goes_on = start + RUNS * RUN < height;
      Candidate candidates[RUN];
      for (int channel = 0; channel < trees.n_channels; ++channel) {
        double2 scales = trees.fixed_point_scale[cells.tree * trees.n_channels + channel];
        double2 total = in_real(trees.sums[cells.node * trees.n_channels + channel], scales);
        Sums run[RUN], carry = start ? carries[channel * PANEL] : Sums{0, 0};
        read_run(cells, channel, first, n_codes, !missing_left, run);
        if (!first && !missing_left) run[0] = {0, 0};
        Sums left = sums_before(run, carry, goes_on);
        if (goes_on && threadIdx.x < PANEL) carries[channel * PANEL] = carry;
        __syncthreads();
        if (!takes_part) continue;
#pragma unroll
        for (int j = 0; j < RUN; ++j) candidates[j].add(trees, channel, in_real(left = left + run[j], scales), total, bounds, direction);
      }
#pragma unroll
      for (int j = 0; j < RUN; ++j)
        if (takes_part && first + j < n_codes && (missing_left || first + j))
          best = Best::of(best, {candidates[j].result(trees), Threshold{lane.feature, first + j, missing_left != 0, has_missing}.order()});
    }
  best = across_warps(of_lane(best, best_lane(best)), Best::none());
  if (threadIdx.x >= WARP) return;
  best = of_lane(best, best_lane(best));
  Threshold won = Threshold::of(best.order);
  if (best.exists()) {
    int winner = __ffs(__ballot_sync(ALL_LANES, lane.n_codes && lane.feature == won.feature)) - 1;
    Cells own(trees, scan, level, above, index, of_lane(lane, winner));
    for (int channel = 0; channel < trees.n_channels; ++channel) {
      Sums left = {0, 0};
#pragma unroll 4
      for (int code = !won.missing_left + lane_id(); code <= won.bin; code += WARP) left = left + own(channel, code);
      left = warp_sum(left);
      if (!lane_id()) offered_sums(trees, scan, cells, panel)[channel] = left;
    }
  }
  make_offer(trees, scan, cells, panel, won.offer(best.score));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) scan_thresholds(
    Trees trees, Scan scan, Level level, Level above, const Lane* panels, int n_panels, Sums* carries) {
  search_thresholds<4>(trees, scan, level, above, panels, n_panels, carries);
}

// For min_child_samples, with one output and no limits on weights. Knowing that, the compiler drops the rest.
extern "C" __global__ void __launch_bounds__(THREADS, 2) scan_counted(
    Trees trees, Scan scan, Level level, Level above, const Lane* panels, int n_panels, Sums* carries) {
  trees.n_channels = 2, trees.leaf_size = trees.is_plain = 1, trees.monotone = nullptr;
  search_thresholds<8>(trees, scan, level, above, panels, n_panels, carries);
}
