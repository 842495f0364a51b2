// Orders rows by their scores. Twin: gpuboost/backends/numpy/ordering.py.
//
// Layout
//   offsets  i64 [n_queries + 1]
//   query    int [n_rows]
//   order    i64 [n_rows]    the row at each place
// Launch: grid (any).
#include "base.cuh"

// Integers that rise as the score falls. The library radix-sorts integers, but merge-sorts floats.
extern "C" __global__ void make_keys(const double* scores, i64 n_rows, i64* keys) {
  for (i64 row = thread_id(); row < n_rows; row += thread_count()) {
    i64 bits = __double_as_longlong(scores[row] + 0.0);  // Both zeros get one key.
    keys[row] = bits < 0 ? bits & 0x7fffffffffffffffLL : ~bits;
  }
}

// For short queries: a row's rank is the number of its query's rows that come before it.
extern "C" __global__ void order_by_counting(
    const i64* __restrict__ keys, const i64* offsets, const int* query, i64 n_rows, i64* order) {
  for (i64 row = thread_id(); row < n_rows; row += thread_count()) {
    i64 start = offsets[query[row]], own = keys[row];
    int length = offsets[query[row] + 1] - start, at = row - start, rank = 0;
    for (int other = 0; other < length; ++other) {
      i64 key = keys[start + other];
      rank += key < own || (key == own && other < at);
    }
    order[start + rank] = row;
  }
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

// scores  double [n_rows]      by place
// sums    double [2, n_rows]   whole numbers: one running sum through both planes
// rank    int [n_rows]         null for a single query
// steps   double [4, n_rows]
extern "C" __global__ void curve_steps(
    const double* scores, const double* sums, const int* rank, i64 n_rows, double* steps) {
  for (i64 place = thread_id(); place < n_rows; place += thread_count()) {
    double score = scores[place];
    bool is_last = place + 1 == n_rows || scores[place + 1] != score || (rank && !rank[place + 1]);
    i64 start = rank ? place - rank[place] : 0, first = place;
    if (is_last && place > start && scores[place - 1] == score)
      for (i64 low = start; low < first;) {
        i64 middle = (low + first) / 2;
        if (scores[middle] == score) first = middle;
        else low = middle + 1;
      }
    for (int plane = 0; plane < 2; ++plane) {
      auto before = [&](i64 at) { return plane * n_rows + at ? sums[plane * n_rows + at - 1] : 0.0; };
      steps[plane * n_rows + place] = is_last ? before(first) - before(start) : 0;
      steps[(2 + plane) * n_rows + place] = is_last ? before(place + 1) - before(start) : 0;
    }
  }
}
