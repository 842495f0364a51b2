// Draws each tree's rows into trees.gradients. Twin: gpuboost/backends/numpy/sample_rows.py.
//
// Layout
//   gradients  float2 [outputs, n_rows]
//   sources    int2 [n_trees]             a tree's first output, and its row of weights
//   limits     double [n_trees]           null for uniform sampling
//   weights    double [models, n_rows]    or null
// Launch: grid (any, n_trees).
#include "hashing.cuh"
#include "state.cuh"

extern "C" __global__ void sample_rows(
    Trees trees, const float2* gradients, const int2* sources, i64 first_row, double rate, const double* limits,
    const double* weights) {
  int tree = blockIdx.y;
  i64 n = trees.n_rows;
  u64 key = mix(trees.keys[tree], ROW_STREAM);
  const float2* in = gradients + sources[tree].x * n;
  float2* out = trees.gradients + (i64)tree * trees.n_planes * n;
  for (i64 row = thread_id(); row < n; row += thread_count()) {
    double chance = rate;
    if (limits) {
      double squares = 0;
      for (int plane = 0; plane < trees.leaf_size; ++plane) {
        double g = widen(in[plane * n + row].x), h = widen(in[plane * n + row].y);
        squares += g * g + 0.1 * h * h;
      }
      chance = fmin(sqrt(squares) / limits[tree], 1.0);
    }
    bool kept = uniform(key, first_row + row) < chance;
    for (int plane = 0; plane < trees.leaf_size; ++plane) {
      float2 pair = kept ? in[plane * n + row] : make_float2(0, 0);
      if (kept && limits) pair = make_float2(to_float(widen(pair.x) / chance), to_float(widen(pair.y) / chance));
      out[plane * n + row] = pair;
    }
    if (trees.n_planes > trees.leaf_size)
      out[trees.leaf_size * n + row] = make_float2(kept && (!weights || weights[sources[tree].y * n + row] > 0), 0);
  }
}
