// Moves rows down a growing tree by their entries. Twin: gpuboost/backends/numpy/entry_route.py.
//
// Every row first goes where a row without an entry would. The entries of a split's feature then put
// theirs right.
//
// Layout
//   places  int [n_rows]   each row's node
// Launch: grid (any), any block.
#include "entries.cuh"

// No value reaches a NaN threshold.
__device__ int child_for(const Trees& trees, int at, double value) {
  const Node& node = trees.nodes[at];
  if (value != value) return node.left + !node.missing_left;
  if (!trees.categorical[node.feature]) return node.left + (value >= trees.threshold[at]);
  int category = value;
  return node.left + (trees.sets[(i64)at * trees.set_words + category / 32] >> category % 32 & 1);
}

extern "C" __global__ void route_rest(Trees trees, Entries entries, int* places) {
  for (i64 row = thread_id(); row < entries.n_rows; row += thread_count()) {
    const Node& node = trees.nodes[places[row]];
    if (node.left >= 0) places[row] = child_for(trees, places[row], entries.lower_bounds[entries.rest[node.feature]]);
  }
}

// One entry writes a row's place while others read it, but either sibling has the same parent.
extern "C" __global__ void route_entries(Trees trees, Entries entries, int* places) {
  for (i64 i = thread_id(); i < entries.n_entries; i += thread_count()) {
    int row = entries.rows[i], cell = entries.cells[i], parent = trees.nodes[places[row]].parent;
    if (parent < 0) continue;
    int feature = trees.nodes[parent].feature;
    if (cell >= entries.offsets[feature] && cell < entries.offsets[feature + 1])
      places[row] = child_for(trees, parent, entries.lower_bounds[cell]);
  }
}

// margin double [outputs, n_rows]
extern "C" __global__ void add_placed_leaves(Trees trees, const int* places, const int2* sources, double* margin) {
  for (i64 row = thread_id(); row < trees.n_rows; row += thread_count()) {
    const double* values = trees.values + (i64)places[row] * trees.leaf_size;
    for (int k = 0; k < trees.leaf_size; ++k) margin[(sources->x + k) * trees.n_rows + row] += values[k];
  }
}
