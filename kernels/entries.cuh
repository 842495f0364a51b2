// A table as lists of entries by feature. gpuboost/backends/entries.py explains each field.
// Kernels on entries grow one tree at a time, so a node's number is its index in the trees' arrays.
#include "state.cuh"

struct Entries {
  const int* rows;       // [n_entries]
  const int* cells;      // [n_entries], sorted
  const int* offsets;    // [n_features + 1]
  const int* rest;       // [n_features]
  const double* lower_bounds;  // [n_cells + 1]
  int n_rows;
  int n_entries;
  int n_features;
  int are_bins;
};

// Neighbouring threads mostly take the same path, so this costs less than reading a feature an entry.
__device__ inline int feature_of(const Entries& entries, int cell) {
  int low = 0, high = entries.n_features;
  while (high - low > 1) {
    int middle = low + (high - low) / 2;
    if (entries.offsets[middle] <= cell) low = middle; else high = middle;
  }
  return low;
}
