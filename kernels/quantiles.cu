// Thresholds from sorted columns. Twin: gpuboost/backends/numpy/quantiles.py.
//
// Layout
//   items    [n_columns, length] as sorting.cu leaves them; tags are masses
//   spare    as many bytes, to work in
//   summary  double [n_columns, 2, width]: distinct values, then thresholds
// Launch
//   grid n_columns, block a multiple of 32
#include "items.cuh"
#include "prefix.cuh"
#include "thresholds.cuh"

#define CAP_ROUNDS 5
#define ROW_MASS 256  // Without weights.

// A column's distinct values, numbered from the lowest. The whole block must construct it.
template <class Item> struct Distinct {
  static constexpr bool IS_WEIGHED = sizeof(Item) == sizeof(Tagged);
  const Item* items;
  i64* running;  // By item: the mass through it, if they are weighed.
  int* lasts;    // By value: its last item.
  int count;

  __device__ Distinct(const Item* sorted, int length, Item* spare)
      : items(sorted), running((i64*)spare), lasts((int*)(running + IS_WEIGHED * length)) {
    if constexpr (IS_WEIGHED)
      scan_range(0, length, 0LL, [&](int i) { return (i64)items[i].tag; }, [&](int i, i64, i64 through) { running[i] = through; });
    auto is_last = [&](int i) { return (int)((~items[i].key != 0) & ((i + 1 == length) | (items[i].key != items[min(i + 1, length - 1)].key))); };
    count = scan_range(0, length, 0, is_last, [&](int i, int own, int through) { if (own) lasts[through - 1] = i; });
    __syncthreads();
  }

  __device__ double value(int index) const { return value_of(items[lasts[index]].key); }
  __device__ double threshold_after(int index) const { return midpoint(value(index), value(index + 1)); }
  __device__ i64 mass(int index) const {
    int last = lasts[index], before = index ? lasts[index - 1] : -1;
    return IS_WEIGHED ? running[last] - (index ? running[before] : 0) : (i64)(last - before) * ROW_MASS;
  }
};

// A value counts for at most one bin's share, so a heavy one leaves the other bins to the rest.
template <class Item> __device__ void cut_at_quantiles(const Distinct<Item>& distinct, int n_bins, double* thresholds) {
  const i64 NEVER = 0x7fffffffffffffffLL;
  i64 cap = NEVER, total;
  auto capped = [&](int index) { return min(distinct.mass(index), cap); };
  for (int round = 0;; ++round) {
    i64 sum = 0, peak = 0;
#pragma unroll 8
    for (int index = threadIdx.x; index < distinct.count; index += blockDim.x) sum += capped(index), peak = max(peak, capped(index));
    total = block_sum(sum);
    i64 share = (total + n_bins - 1) / n_bins;
    if (!__syncthreads_or(peak > share) || round == CAP_ROUNDS) break;
    cap = share;
  }
  double lines_a_mass = (double)n_bins / total;
  i64 next = 0;  // The mass at the first line that this thread has not passed.
  scan_range(0, distinct.count, 0LL, capped, [&](int index, i64 mass, i64 through) {
    if (next > through) return;
    for (int line = max((int)((through - mass) * lines_a_mass), 1);; ++line) {
      next = line < n_bins ? (i64)ceil(total * ((double)line / n_bins)) : NEVER;
      if (next > through) return;
      if (next > through - mass) thresholds[line - 1] = min(index, distinct.count - 2);
    }
  });
  __syncthreads();
  for (int i = threadIdx.x; i < n_bins - 1; i += blockDim.x) thresholds[i] = distinct.threshold_after((int)thresholds[i]);
}

template <class Item> __device__ void summarise(const void* items, void* spare, int length, int n_bins, int width, double* summary) {
  i64 first = (i64)blockIdx.x * length;
  Distinct<Item> distinct((const Item*)items + first, length, (Item*)spare + first);
  double *values = summary + 2LL * blockIdx.x * width, *thresholds = values + width;
  int n_listed = distinct.count <= n_bins ? distinct.count : 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    values[i] = i < n_listed ? distinct.value(i) : NOT_A_NUMBER;
    thresholds[i] = i + 1 < n_listed ? distinct.threshold_after(i) : NOT_A_NUMBER;
  }
  if (distinct.count > n_bins) cut_at_quantiles(distinct, n_bins, thresholds);
}

extern "C" __global__ void __launch_bounds__(1024) summarise_columns(
    const void* items, void* spare, int item_bytes, int length, int n_bins, int width, double* summary) {
  if (item_bytes == 4) summarise<Bare<u32>>(items, spare, length, n_bins, width, summary);
  else if (item_bytes == 8) summarise<Bare<u64>>(items, spare, length, n_bins, width, summary);
  else summarise<Tagged>(items, spare, length, n_bins, width, summary);
}
