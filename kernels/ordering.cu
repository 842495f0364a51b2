// Orders rows by their scores. Twin: gpuboost/backends/numpy/ordering.py.
//
// Layout
//   offsets  i64 [n_queries + 1]
//   query    int [n_rows]
//   order    i64 [n_rows]    the row at each place
// Launch: grid (any).
#include "items.cuh"

// taken[array, i] = values[array, index[i]]. The index is of i64 if `is_long`, of int if not, or null for i itself.
extern "C" __global__ void take(
    const double* __restrict__ values, int n_arrays, i64 n_values, const void* index, int is_long, i64 n_taken, double* __restrict__ taken) {
  for (i64 i = thread_id(); i < n_taken; i += thread_count()) {
    i64 source = !index ? i : is_long ? ((const i64*)index)[i] : ((const int*)index)[i];
    for (int array = 0; array < n_arrays; ++array) taken[array * n_taken + i] = values[array * n_values + source];
  }
}

extern "C" __global__ void read_tags(const void* items, i64 n_rows, i64* order) {
  for (i64 place = thread_id(); place < n_rows; place += thread_count()) order[place] = ((const Tagged*)items)[place].tag;
}

// For short queries: a row's rank is the number of its query's rows that come before it.
// A block takes one row a thread, and stages the keys of all their queries.
// Launch: grid n_rows / block; shared: a key for each thread and for twice the longest query.
extern "C" __global__ void order_by_counting(
    const double* __restrict__ scores, const i64* offsets, const int* query, i64 n_rows, i64* order) {
  extern __shared__ u64 staged[];
  i64 row = thread_id(), first_row = row - threadIdx.x;
  i64 first = offsets[query[first_row]], stop = offsets[query[min(first_row + blockDim.x, n_rows) - 1] + 1];
  for (int i = threadIdx.x; i < stop - first; i += blockDim.x) staged[i] = min(key_of(-scores[first + i]), ~1ULL);
  __syncthreads();
  if (row >= n_rows) return;
  i64 start = offsets[query[row]];
  int length = offsets[query[row] + 1] - start, at = row - start, rank = 0;
  const u64 *keys = staged + (start - first), own = keys[at];
#pragma unroll 8
  for (int other = 0; other < length; ++other) rank += keys[other] < (other < at ? own + 1 : own);
  order[start + rank] = row;
}

// values, sorted: double [n_outputs, n_rows]. An insertion sort, as outputs are nearly in order.
extern "C" __global__ void sort_outputs(const double* values, int n_outputs, i64 n_rows, double* sorted) {
  for (i64 row = thread_id(); row < n_rows; row += thread_count())
    for (int output = 0; output < n_outputs; ++output) {
      double value = values[output * n_rows + row];
      i64 at = output * n_rows + row;
      for (; at > row && sorted[at - n_rows] > value; at -= n_rows) sorted[at] = sorted[at - n_rows];
      sorted[at] = value;
    }
}

// The far end of a place's run of equal scores, going in `direction` (1 or -1) and at most to `limit`.
// Most runs are short, so the search starts with short steps.
__device__ i64 end_of_run(const double* scores, i64 place, i64 limit, int direction) {
  double score = scores[place];
  auto is_within = [&](i64 step) { return step <= (limit - place) * direction && scores[place + step * direction] == score; };
  i64 step = 1;
  for (; is_within(step); step *= 2) place += step * direction;
  while (step /= 2)
    if (is_within(step)) place += step * direction;
  return place;
}

// The sum of the terms from `start` up to `stop`, given their running sums.
__device__ double sum_between(const i64* sums, i64 start, i64 stop) {
  return (i64)((stop ? (u64)sums[stop - 1] : 0) - (start ? (u64)sums[start - 1] : 0));
}

// scores  double [n_rows]      by place
// sums    i64 [2, n_rows]      one running sum through both components
// rank    int [n_rows]         null for a single query
// steps   double [4, n_rows]
extern "C" __global__ void curve_steps(
    const double* scores, const i64* __restrict__ sums, const int* rank, i64 n_rows, double* __restrict__ steps) {
  for (i64 place = thread_id(); place < n_rows; place += thread_count()) {
    bool is_last = place + 1 == n_rows || scores[place + 1] != scores[place] || (rank && !rank[place + 1]);
    i64 start = rank ? place - rank[place] : 0, first = is_last ? end_of_run(scores, place, start, -1) : 0;
    for (i64 component = 0; component <= n_rows; component += n_rows) {
      steps[component + place] = is_last ? sum_between(sums, component + start, component + first) : 0;
      steps[2 * n_rows + component + place] = is_last ? sum_between(sums, component + start, component + place + 1) : 0;
    }
  }
}

// ties  double [4, n_rows]
extern "C" __global__ void sum_ties(
    const double* scores, const i64* __restrict__ sums, const i64* offsets, const int* query, i64 n_rows, double* __restrict__ ties) {
  for (i64 place = thread_id(); place < n_rows; place += thread_count()) {
    i64 start = offsets[query[place]], first = end_of_run(scores, place, start, -1);
    i64 stop = end_of_run(scores, place, offsets[query[place] + 1] - 1, 1) + 1;
    ties[place] = sum_between(sums, first, stop), ties[n_rows + place] = stop - first;
    ties[2 * n_rows + place] = sum_between(sums, start, first), ties[3 * n_rows + place] = place - first;
  }
}
