// LambdaMART's sums over pairs of rows. Twin: gpuboost/backends/numpy/ranking.py.
//
// Layout: see gpuboost/backends/queries.py.
// Launch: grid (any), block a multiple of 32; a thread takes one row and all of its partners.
//
// Invariants
//   The caller zeroes sums, pulls and costs; threads only add integers, so scheduling cannot matter.
//   A query's units keep the sum of all of its terms under 2^62.
#include "hashing.cuh"
#include "runs.cuh"

#define SWAP_NDCG 1
#define SWAP_MAP 2
#define RECIPROCAL_UNIT 0x1p-52
#define LARGEST_COST 100.0
#define RANKS_AT_ONCE 8

struct Ranking {
  const i64* offsets;
  const int* query;
  const double* gain;
  const double* discount;
  const double* units;
  const double* margin;
  const i64* order;
  const double* hits;        // By place: the query's relevant rows through it. Only for MAP.
  const i64* reciprocals;    // By place: the running sum of 1/rank over relevant rows. Likewise.
  i64* sums;                 // [2, n_rows]: gradients and hessians.
  i64* pulls;                // [n_queries]: the sum of the pairs' absolute gradients.
  const double* bias;        // [2, n_positions]
  i64* costs;                // [2, n_rows]
  i64 n_rows;
  int n_positions;           // 0 without bias.
  int swap;
  int n_partners;
  bool divides_by_gap;
};

struct Ranked {
  i64 place, row;
  double margin, gain;
};

struct Terms {
  i64 gradient, hessian;
};

__device__ inline Ranked at_place(const Ranking& r, i64 place) {
  i64 row = r.order[place];
  return {place, row, r.margin[row], r.gain[row]};
}

struct Query {
  i64 start, stop;
  double units;
  bool divides_by_gap;
};

__device__ inline Query read_query(const Ranking& r, int query) {
  i64 start = r.offsets[query], stop = r.offsets[query + 1];
  bool all_tie = r.margin[r.order[start]] == r.margin[r.order[stop - 1]];
  return {start, stop, r.units[query], r.divides_by_gap && !all_tie};
}

// Adds a pair's cost to both of its rows, and returns what its terms are divided by.
__device__ inline double note_cost(const Ranking& r, const Query& query, i64 better, i64 worse, double cost) {
  if (max(better, worse) - query.start >= r.n_positions) return 1;
  double better_ratio = r.bias[better - query.start], worse_ratio = r.bias[r.n_positions + worse - query.start];
  if (worse_ratio > 0) atomic_add(r.costs + better, (i64)rint(cost / worse_ratio));
  if (better_ratio > 0) atomic_add(r.costs + r.n_rows + worse, (i64)rint(cost / better_ratio));
  return better_ratio > 0 && worse_ratio > 0 ? better_ratio * worse_ratio : 1;
}

// The upper row's terms; the lower one has the opposite gradient. Their gains differ.
__device__ inline Terms pair_terms(const Ranking& r, const Query& query, const Ranked& upper, const Ranked& lower) {
  i64 upper_rank = upper.place - query.start, lower_rank = lower.place - query.start;
  double change = 1;
  if (r.swap == SWAP_NDCG) {
    change = fabs((upper.gain - lower.gain) * (r.discount[upper_rank] - r.discount[lower_rank]));
  } else if (r.swap == SWAP_MAP) {
    i64 between = (u64)r.reciprocals[lower.place - 1] - (u64)r.reciprocals[upper.place];
    double ends = (r.hits[upper.place] + lower.gain) / (upper_rank + 1) - r.hits[lower.place] / (lower_rank + 1);
    change = fabs(ends + between * RECIPROCAL_UNIT);
  }
  double gap = upper.margin - lower.margin;
  if (query.divides_by_gap) change /= gap + 0.01;
  double odds = exp(-gap), stays = 1 / (1 + odds), flips = odds * stays;
  change *= query.units;
  bool in_order = upper.gain > lower.gain;
  if (r.n_positions) {
    double cost = fmin(log1p(odds) + (in_order ? gap : 0), LARGEST_COST) * change;
    change /= note_cost(r, query, in_order ? upper.row : lower.row, in_order ? lower.row : upper.row, cost);
  }
  double gradient = in_order ? -flips : stays;
  return {(i64)rint(gradient * change), (i64)rint(2 * flips * stays * change)};
}

__device__ inline void add_terms(const Ranking& r, i64 row, Terms terms) {
  atomic_add(r.sums + row, terms.gradient);
  atomic_add(r.sums + r.n_rows + row, terms.hessian);
}

// Each row meets the rows above it among its query's first n_partners, a few ranks at a time. The
// upper rows' terms wait in shared memory, where one lane adds up a rank's over the lanes of each query.
// So a long query costs such a row one atomic a warp.
template <bool IS_PLAIN> __device__ void pair_with_top(Ranking r) {
  extern __shared__ i64 shared[];
  i64(*waiting)[WARP + 1] = (i64(*)[WARP + 1])shared + threadIdx.x / WARP * 2 * RANKS_AT_ONCE;  // [rank, g or h, lane]
  if (IS_PLAIN) r.n_positions = 0, r.swap = r.swap == SWAP_NDCG ? SWAP_NDCG : 0;  // Lets the compiler drop the rest.
  int lane = lane_id();
  for (i64 i = thread_id(); i - lane < r.n_rows; i += thread_count()) {
    Ranked own = at_place(r, min(i, r.n_rows - 1));
    int index = r.query[own.place];
    Query query = read_query(r, index);
    Run run = find_run(index);
    int n_above = i < r.n_rows ? min(own.place - query.start, (i64)r.n_partners) : 0;
    Terms total = {0, 0};
    i64 pull = 0;
    for (int first = 0; __any_sync(ALL_LANES, first < n_above); first += RANKS_AT_ONCE) {
      Ranked next = at_place(r, query.start + min(first, n_above));
#pragma unroll 1
      for (int k = 0; k < RANKS_AT_ONCE; ++k) {
        Ranked upper = next;
        next = at_place(r, query.start + min(first + k + 1, n_above));
        Terms terms = {0, 0};
        if (first + k < n_above && upper.gain != own.gain) terms = pair_terms(r, query, upper, own);
        total.gradient -= terms.gradient;
        total.hessian += terms.hessian;
        pull += max(terms.gradient, -terms.gradient);
        waiting[2 * k][lane] = terms.gradient, waiting[2 * k + 1][lane] = terms.hessian;
      }
      __syncwarp();
      int from = 0;
      for (u32 lasts = __ballot_sync(ALL_LANES, run.is_last); lasts; lasts &= lasts - 1) {
        i64 place = of_lane(query.start, from) + first + lane / 2, sum = 0;
#pragma unroll 4
        for (int stop = __ffs(lasts); from < stop; ++from) sum += waiting[lane % (2 * RANKS_AT_ONCE)][from];
        if (lane < 2 * RANKS_AT_ONCE && sum) atomic_add(r.sums + lane % 2 * r.n_rows + r.order[place], sum);
      }
      __syncwarp();
    }
    if (n_above) add_terms(r, own.row, total);
    add_run(run, r.pulls + index, pull);
  }
}

// Launch: shared 2 * RANKS_AT_ONCE * 33 words a warp. The first is for neither MAP nor a bias.
extern "C" __global__ void pair_plainly_with_top(Ranking r) { pair_with_top<true>(r); }
extern "C" __global__ void pair_fully_with_top(Ranking r) { pair_with_top<false>(r); }

// Each row draws n_partners rows of its query that have another gain.
//   places  i64 [n_rows]   the inverse of order
extern "C" __global__ void pair_at_random(
    Ranking r, const i64* places, const i64* by_gain, const i64* equals, u64 key, i64 first_row) {
  for (i64 i = thread_id(); i < r.n_rows; i += thread_count()) {
    Query query = read_query(r, r.query[i]);
    i64 n_equal = equals[r.n_rows + i] - equals[i], n_others = query.stop - query.start - n_equal;
    if (!n_others) continue;
    Ranked own = at_place(r, places[by_gain[i]]);
    u64 row_key = mix(key, first_row + own.row);
    Terms total = {0, 0};
    for (int draw = 0; draw < r.n_partners; ++draw) {
      i64 drawn = query.start + (i64)(uniform(row_key, draw) * n_others);
      Ranked other = at_place(r, places[by_gain[drawn < equals[i] ? drawn : drawn + n_equal]]);
      bool is_upper = other.place < own.place;
      Ranked upper = own, lower = other;
      if (is_upper) upper = other, lower = own;
      Terms terms = pair_terms(r, query, upper, lower);
      if (!is_upper) terms.gradient = -terms.gradient;
      add_terms(r, other.row, terms);
      total.gradient -= terms.gradient;
      total.hessian += terms.hessian;
    }
    add_terms(r, own.row, total);
  }
}
