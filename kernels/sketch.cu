// Moves cuts to where a tree's hessians put them. Twin: gpuboost/backends/numpy/sketch.py.
//
// The running mass of the entries is kept only at the end of each stretch of them, and worked out
// from there for the few entries that matter.
//
// Launch: grid (any), block a multiple of 32, unless a kernel says otherwise.
#include "state.cuh"
#include "thresholds.cuh"

#define MASS_BITS 31
#define STRETCH 16

// gpuboost/backends/crowded.py explains the arrays by feature.
struct Sketch {
  const int* rows;     // [n_entries]
  const int* cells;    // [n_entries]
  const u32* masses;   // [n_rows]
  const i64* through;  // [stretches]
  const i64* total;    // [1]: of all rows
  const int* values;
  const int* marks;
  const int* rest;
  const int2* limits;
  double eps;
  int n_lines;
  int n_entries;
};

__device__ i64 step_for(i64 total, double eps) { return max((i64)ceil(total * eps), 1LL); }

// One round of capping: its total goes to totals[attempt], which the caller zeroes.
extern "C" __global__ void cap_masses(
    const double* __restrict__ hessians, i64 n_rows, const i64* peak, double eps, int attempt, i64* totals, u32* __restrict__ masses) {
  double scale = power_of_two(MASS_BITS - bits_of(__longlong_as_double(*peak)));
  i64 sum = 0, cap = attempt ? step_for(totals[attempt - 1], eps) : 0;
#pragma unroll 4
  for (i64 row = thread_id(); row < n_rows; row += thread_count())
    sum += masses[row] = attempt ? min((i64)masses[row], cap) : (i64)ceil(hessians[row] * scale);
  sum = block_sum(sum);
  if (!threadIdx.x) atomic_add(totals + attempt, sum);
}

// Four neighbouring lanes take a stretch.
extern "C" __global__ void sum_stretches(
    const int* __restrict__ rows, i64 n_entries, const u32* __restrict__ masses, double* __restrict__ sums) {
  for (i64 i = thread_id(); (i - lane_id()) * 4 < n_entries; i += thread_count()) {
    i64 sum = 0;
    if (4 * i + 4 <= n_entries) {
      int4 own = ((const int4*)rows)[i];
      sum = (i64)masses[own.x] + masses[own.y] + masses[own.z] + masses[own.w];
    } else {
      for (i64 entry = 4 * i; entry < n_entries; ++entry) sum += masses[rows[entry]];
    }
    sum += __shfl_xor_sync(ALL_LANES, sum, 1);
    sum += __shfl_xor_sync(ALL_LANES, sum, 2);
    if (i % 4 == 0 && 4 * i < n_entries) sums[i / 4] = sum;
  }
}

// Calls use(entry, the mass through it) for each entry of a stretch, in order.
template <class Use> __device__ void walk_stretch(const Sketch& sketch, int stretch, Use use) {
  i64 through = stretch ? sketch.through[stretch - 1] : 0, first = (i64)stretch * STRETCH;
  int rows[STRETCH];
  u32 masses[STRETCH];
#pragma unroll
  for (int i = 0; i < STRETCH; ++i) rows[i] = sketch.rows[min(first + i, sketch.n_entries - 1LL)];
#pragma unroll
  for (int i = 0; i < STRETCH; ++i) masses[i] = sketch.masses[rows[i]];
#pragma unroll
  for (int i = 0; i < STRETCH; ++i) use(first + i, through += masses[i]);
}

__device__ i64 mass_before(const Sketch& sketch, int entry) {
  i64 found = 0;
  if (entry) walk_stretch(sketch, (entry - 1) / STRETCH, [&](i64 at, i64 through) { found = at < entry ? through : found; });
  return found;
}

// The first of sorted[low:high] that is at least `wanted`, or `high`.
template <class T> __device__ int first_reaching(const T* sorted, int low, int high, T wanted) {
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (sorted[middle] < wanted) low = middle + 1; else high = middle;
  }
  return low;
}

// Launch: grid (crowded features, any).
extern "C" __global__ void find_places(Sketch sketch, int2* places) {
  int feature = blockIdx.x, mark = sketch.marks[4LL * feature + lane_id() % 4];
  i64 marked = mass_before(sketch, mark);
  i64 start = of_lane(marked, 0), first = of_lane(marked, 1), before_rest = of_lane(marked, 2), stop = of_lane(marked, 3);
  i64 rest = sketch.rest[feature] < 0 ? 0 : *sketch.total - (stop - start), total = stop - first + rest;
  int first_stretch = max(of_lane(mark, 0) - 1, 0) / STRETCH, last_stretch = max(of_lane(mark, 3) - 1, 0) / STRETCH;
  int2 limits = sketch.limits[feature];
  for (i64 index = blockIdx.y * blockDim.x + threadIdx.x; index < sketch.n_lines; index += gridDim.y * blockDim.x) {
    i64 line = first + min(step_for(total, sketch.eps) * (index + 1), total);
    int cell = sketch.rest[feature];
    if (line <= before_rest || line > before_rest + rest) {
      if (line > before_rest) line -= rest;
      int stretch = first_reaching(sketch.through, first_stretch, last_stretch, line), n_short = 0;
      walk_stretch(sketch, stretch, [&](i64, i64 through) { n_short += through < line; });
      cell = sketch.cells[stretch * STRETCH + n_short];
    }
    int place = first_reaching(sketch.values, limits.x, limits.y + 1, cell);
    places[(i64)feature * sketch.n_lines + index] = make_int2(max(place - 1, limits.x), min(place, limits.y));
  }
}

extern "C" __global__ void write_cuts(
    const double* cell_lower_bounds, const int* values, const int* places, const int* bins, i64 n_cuts, double* lower_bounds, int* firsts) {
  for (i64 cut = thread_id(); cut < n_cuts; cut += thread_count()) {
    int place = max(places[cut], places[max(cut - 1, 0LL)]), above = values[place + 1];
    lower_bounds[bins[cut]] = midpoint(cell_lower_bounds[values[place]], cell_lower_bounds[above]);
    firsts[bins[cut]] = above;
  }
}

// The threshold is NaN if every present value goes left. Unused nodes may hold anything.
extern "C" __global__ void note_thresholds(Trees trees, Level level, const int* offsets, const double* lower_bounds) {
  for (i64 at = level.first + thread_id(); at < level.first + level.width; at += thread_count()) {
    Node node = trees.nodes[at];
    double threshold = 0;
    if (node.feature >= 0 && !trees.categorical[node.feature]) {
      int cell = offsets[node.feature] + max(node.bin, 0) + 1;
      threshold = cell < offsets[node.feature + 1] ? lower_bounds[cell] : NOT_A_NUMBER;
    }
    trees.threshold[at] = threshold;
  }
}
