// Walks raw values through a forest. Twin: gpuboost/backends/numpy/predict.py.
//
// One thread takes a row through all trees, several at once to hide latency. A leaf steps to itself,
// so trees need no test for their end.
//
// Launch
//   grid    rows / block
//   shared  n_features * block values if `staged`: the block's rows, transposed, so that a warp
//           reads any mix of features without bank conflicts
#include "sets.cuh"

#define TOGETHER 4

enum NodeFlag { MISSING_RIGHT = 1, BY_SET = 2 };

// For float values, under 2^15 features, and children under 2^15 nodes away.
struct alignas(8) SlimNode {
  float threshold;
  u32 packed;
  __device__ int flags() const { return packed & 3; }
  __device__ int feature() const { return packed >> 2 & 0x7fff; }
  __device__ int step() const { return packed >> 17; }
  __device__ bool is_reached_by(float value) const { return reaches(value, threshold); }
};

struct alignas(16) FullNode {
  double threshold;
  u32 packed;
  int distance;
  __device__ int flags() const { return packed & 3; }
  __device__ int feature() const { return packed >> 2; }
  __device__ int step() const { return distance; }
  template <class T> __device__ bool is_reached_by(T value) const { return widen(value) >= threshold; }
};

struct Forest {
  const void* nodes;
  const int4* trees;       // (root, depth, output, index), ordered by output and then by index
  const double* values;    // [n_nodes, leaf_size]
  const i64* set_offsets;  // [n_nodes + 1]
  const u32* set_words;
  int n_trees;
  int leaf_size;
};

struct Rows {
  const void* values;  // [n_rows, n_features]
  double* margin;      // [outputs, margin_stride], or null
  int* leaves;         // [n_rows, n_trees], or null
  i64 margin_stride;
  i64 n_rows;
  int n_features;
  int staged;
};

// The row's value of feature f is own[f * spacing].
template <class T, class Node, bool HAS_SETS>
__device__ __forceinline__ void walk(const Forest& forest, const Rows& rows, i64 row, const T* own, int spacing) {
  const Node* __restrict__ nodes = (const Node*)forest.nodes;
  double total = 0;
  int output = -1;
  for (int first = 0; first < forest.n_trees; first += TOGETHER) {
    int4 trees[TOGETHER];
    int at[TOGETHER], depth = 0;
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) {
      trees[j] = forest.trees[min(first + j, forest.n_trees - 1)];
      at[j] = trees[j].x;
      depth = max(depth, trees[j].y);
    }
    for (; depth; --depth)
#pragma unroll
      for (int j = 0; j < TOGETHER; ++j) {
        Node node = nodes[at[j]];
        T value = own[node.feature() * spacing];
        bool right = node.is_reached_by(value);
        if (HAS_SETS && node.flags() & BY_SET) right = in_set(forest.set_offsets, forest.set_words, at[j], widen(value));
        at[j] += node.step() + (right | (value != value & node.flags() & MISSING_RIGHT));
      }
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) {
      if (first + j >= forest.n_trees) break;
      if (rows.leaves) {
        rows.leaves[row * forest.n_trees + trees[j].w] = at[j] - trees[j].x;
      } else if (forest.leaf_size > 1) {
        for (int k = 0; k < forest.leaf_size; ++k)
          rows.margin[k * rows.margin_stride + row] += forest.values[(i64)at[j] * forest.leaf_size + k];
      } else {
        if (trees[j].z != output) {
          if (output >= 0) rows.margin[output * rows.margin_stride + row] = total;
          output = trees[j].z;
          total = rows.margin[output * rows.margin_stride + row];
        }
        total += forest.values[at[j]];
      }
    }
  }
  if (output >= 0) rows.margin[output * rows.margin_stride + row] = total;
}

template <class T, class Node, bool HAS_SETS> __device__ void predict(const Forest& forest, const Rows& rows) {
  extern __shared__ double shared[];
  i64 row = thread_id();
  const T* own = (const T*)rows.values + row * rows.n_features;
  if (row >= rows.n_rows) return;
  if (!rows.staged) return walk<T, Node, HAS_SETS>(forest, rows, row, own, 1);
  // Each thread stages its own row, so no barrier is needed; the cache joins neighbouring reads.
  T* column = (T*)shared + threadIdx.x;
#pragma unroll 8
  for (int feature = 0; feature < rows.n_features; ++feature) column[feature * blockDim.x] = own[feature];
  walk<T, Node, HAS_SETS>(forest, rows, row, column, blockDim.x);
}

extern "C" __global__ void predict_slim(Forest forest, Rows rows) { predict<float, SlimNode, false>(forest, rows); }
extern "C" __global__ void predict_slim_sets(Forest forest, Rows rows) { predict<float, SlimNode, true>(forest, rows); }
extern "C" __global__ void predict_floats(Forest forest, Rows rows) { predict<float, FullNode, true>(forest, rows); }
extern "C" __global__ void predict_doubles(Forest forest, Rows rows) { predict<double, FullNode, true>(forest, rows); }
