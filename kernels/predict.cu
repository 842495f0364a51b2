// Walks raw values through a forest. Twin: gpuboost/backends/numpy/predict.py.
//
// A thread takes a row through several trees at once, to hide latency. A leaf steps to itself, so
// trees need no test for their end. If a block has fewer rows than threads, because they are wide or
// few, it forms teams that take different trees; the first team adds all leaves, in the trees' order.
//
// Launch
//   grid    rows / height
//   block   a multiple of height, which is a multiple of 32
//   shared  TOGETHER leaves for each thread past the first team. Then, if `staged`, [n_features, height] values:
//           the block's rows, transposed, so that a warp reads any mix of features without bank conflicts
#include "sets.cuh"

#define TOGETHER 4
#define MISSING_RIGHT 1
#define BY_SET 2
#define BY_MASK 4  // A set of categories under 32, whose bits stand in for the threshold.

// For float values, under 2^14 features, and children under 2^15 nodes away.
struct alignas(8) SlimNode {
  float threshold;
  u32 packed;
  __device__ bool has(int flag) const { return packed & flag << 14; }
  __device__ u32 feature() const { return packed & 0x3fff; }
  __device__ int step() const { return packed >> 17; }
  __device__ u32 mask() const { return __float_as_uint(threshold); }
  __device__ bool is_reached_by(float value) const { return reaches(value, threshold); }
};

struct alignas(16) FullNode {
  double threshold;
  u32 packed;
  int distance;
  __device__ bool has(int flag) const { return packed & flag; }
  __device__ u32 feature() const { return packed >> 3; }
  __device__ int step() const { return distance; }
  __device__ u32 mask() const { return __double_as_longlong(threshold); }
  template <class T> __device__ bool is_reached_by(T value) const { return widen(value) >= threshold; }
};

struct Forest {
  const void* nodes;
  const int4* trees;       // (root, depth, output, index), by output and then by index; padded to TOGETHER with the last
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
  int height;
  int staged;
};

// Finds the leaves of the trees from `first`. The row's value of a feature is value_of(feature).
template <class Node, bool HAS_SETS, class Values> __device__ void descend(const Forest& forest, int first, Values value_of, int (&at)[TOGETHER]) {
  int depth = 0;
#pragma unroll
  for (int j = 0; j < TOGETHER; ++j) {
    int2 tree = __ldg((const int2*)(forest.trees + first + j));
    at[j] = tree.x, depth = max(depth, tree.y);
  }
#pragma unroll 1
  for (; depth; --depth) {
    Node nodes[TOGETHER];
    decltype(value_of(0)) values[TOGETHER];
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) nodes[j] = ((const Node*)forest.nodes)[at[j]];
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) values[j] = value_of(nodes[j].feature());
#pragma unroll
    for (int j = 0; j < TOGETHER; ++j) {
      bool right = nodes[j].is_reached_by(values[j]);
      if (HAS_SETS && nodes[j].has(BY_MASK)) right = reaches(values[j], decltype(value_of(0))(0)) & (values[j] < 32) & nodes[j].mask() >> ((int)values[j] & 31);
      if (HAS_SETS && nodes[j].has(BY_SET)) right = in_set(forest.set_offsets, forest.set_words, at[j], widen(values[j]));
      right |= (values[j] != values[j]) & nodes[j].has(MISSING_RIGHT);
      at[j] += nodes[j].step() + right;
    }
  }
}

// What one row has gathered. The sum for its current output stays in a register.
struct Gathered {
  const Forest& forest;
  const Rows& rows;
  i64 row;
  int output = -1;
  double total = 0;

  __device__ void store() {
    if (output >= 0) rows.margin[output * rows.margin_stride + row] = total;
  }

  __device__ void add_leaf(int4 tree, int leaf) {
    if (rows.leaves) {
      rows.leaves[row * forest.n_trees + tree.w] = leaf - tree.x;
    } else if (forest.leaf_size > 1) {
      for (int k = 0; k < forest.leaf_size; ++k) rows.margin[k * rows.margin_stride + row] += forest.values[(i64)leaf * forest.leaf_size + k];
    } else {
      if (tree.z != output) store(), output = tree.z, total = rows.margin[output * rows.margin_stride + row];
      total += forest.values[leaf];
    }
  }

  __device__ void add_leaves(int first, const int (&at)[TOGETHER]) {
    if (first + TOGETHER <= forest.n_trees && forest.trees[first + TOGETHER - 1].z == output) {
#pragma unroll
      for (int j = 0; j < TOGETHER; ++j) total += forest.values[at[j]];
    } else {
#pragma unroll
      for (int j = 0; j < TOGETHER; ++j)
        if (first + j < forest.n_trees) add_leaf(forest.trees[first + j], at[j]);
    }
  }
};

template <class Node, bool HAS_SETS, class Values> __device__ void walk(const Forest& forest, const Rows& rows, i64 row, int* handed, Values value_of) {
  int team = threadIdx.x / rows.height, n_teams = blockDim.x / rows.height, at[TOGETHER] = {};
  Gathered gathered{forest, rows, row};
  for (int first = 0; first < forest.n_trees; first += n_teams * TOGETHER) {
    if (first + team * TOGETHER < forest.n_trees) descend<Node, HAS_SETS>(forest, first + team * TOGETHER, value_of, at);
    if (n_teams > 1) {
      __syncthreads();
#pragma unroll
      for (int j = 0; j < TOGETHER; ++j)
        if (team) handed[((team - 1) * TOGETHER + j) * rows.height + threadIdx.x % rows.height] = at[j];
      __syncthreads();
    }
    if (team || row >= rows.n_rows) continue;
    for (int from = 0;; ++from) {
      gathered.add_leaves(first + from * TOGETHER, at);
      if (from + 1 == n_teams) break;
#pragma unroll
      for (int j = 0; j < TOGETHER; ++j) at[j] = handed[(from * TOGETHER + j) * rows.height + threadIdx.x];
    }
  }
  gathered.store();
}

template <class T, class Node, bool HAS_SETS> __device__ void predict(const Forest& forest, const Rows& rows) {
  extern __shared__ double shared[];
  int* handed = (int*)shared;
  i64 first = (i64)blockIdx.x * rows.height;
  int place = threadIdx.x % rows.height, last = min(rows.n_rows - first, (i64)rows.height) - 1;
  const T* values = (const T*)rows.values + first * rows.n_features;
  if (!rows.staged) {
    values += (i64)min(place, last) * rows.n_features;
    return walk<Node, HAS_SETS>(forest, rows, first + place, handed, [&](u32 feature) { return values[feature]; });
  }
  // A warp copies 8 features of 4 rows: whole sectors, at the price of some bank conflicts.
  T* staged = (T*)(handed + (blockDim.x - rows.height) * TOGETHER);
  for (int row = threadIdx.x / 8; row < rows.height; row += blockDim.x / 8)
#pragma unroll 4
    for (int feature = threadIdx.x % 8; feature < rows.n_features; feature += 8)
      staged[feature * rows.height + row] = __ldg(values + min(row, last) * rows.n_features + feature);
  __syncthreads();
  const char* column = (const char*)(staged + place);
  u32 spacing = rows.height * sizeof(T);
  hold(spacing);
  walk<Node, HAS_SETS>(forest, rows, first + place, handed, [&](u32 feature) { return *(const T*)(column + feature * spacing); });
}

extern "C" __global__ void predict_slim(Forest forest, Rows rows) { predict<float, SlimNode, false>(forest, rows); }
extern "C" __global__ void predict_slim_sets(Forest forest, Rows rows) { predict<float, SlimNode, true>(forest, rows); }
extern "C" __global__ void predict_floats(Forest forest, Rows rows) { predict<float, FullNode, true>(forest, rows); }
extern "C" __global__ void predict_doubles(Forest forest, Rows rows) { predict<double, FullNode, true>(forest, rows); }
