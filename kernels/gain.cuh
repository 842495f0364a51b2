// Leaf weights and split scores. Twin: gpuboost/backends/gain.py, operation for operation.
// A double2 of sums holds (g, h) in real units; one of bounds holds (lower, upper).
#include "state.cuh"

__device__ inline double2 in_real(Sums sums, double2 scales) {
  return make_double2(sums.g * scales.x, sums.h * scales.y);
}

// Nothing here is NaN, and fmin and fmax would spend several instructions on it.
__device__ inline double clamp(double value, double lower, double upper) {
  return value < lower ? lower : value > upper ? upper : value;
}

__device__ inline double shrunk(double g, double alpha) { return alpha ? g - clamp(g, -alpha, alpha) : g; }

// `penalty` is 2 for a weight that two children share.
__device__ inline double leaf_weight(const Trees& trees, double2 sums, double penalty = 1) {
  if (!(sums.y > 0)) return 0;
  double weight = -shrunk(sums.x, penalty * trees.reg_alpha) / (sums.y + penalty * trees.reg_lambda);
  return trees.max_delta_step ? clamp(weight, -trees.max_delta_step, trees.max_delta_step) : weight;
}

__device__ inline double plain_score(const Trees& trees, double2 sums) {
  double g = shrunk(sums.x, trees.reg_alpha);
  return g * g / (sums.y + trees.reg_lambda);
}

__device__ inline double score_at(const Trees& trees, double2 sums, double weight) {
  double quadratic = (sums.y + trees.reg_lambda) * weight * weight;
  return -(2 * sums.x * weight + quadratic + 2 * trees.reg_alpha * fabs(weight));
}

// The score of a node left whole.
__device__ inline double node_score(const Trees& trees, int tree, i64 at) {
  double score = 0;
  for (int channel = 0; channel < trees.leaf_size; ++channel) {
    double2 sums = in_real(trees.sums[at * trees.n_channels + channel], trees.fixed_point_scale[tree * trees.n_channels + channel]);
    score += trees.is_plain ? plain_score(trees, sums) : score_at(trees, sums, trees.weights[at * trees.leaf_size + channel]);
  }
  return score;
}

struct ChildWeights {
  double left, right;
  bool broken;  // They are ordered against the feature's direction.
};

__device__ inline ChildWeights child_weights(const Trees& trees, double2 left, double2 right, double2 bounds, int direction) {
  ChildWeights weights = {leaf_weight(trees, left), leaf_weight(trees, right), false};
  if (!trees.monotone) return weights;
  weights.left = clamp(weights.left, bounds.x, bounds.y);
  weights.right = clamp(weights.right, bounds.x, bounds.y);
  weights.broken = direction * (weights.right - weights.left) < 0;
  if (weights.broken && trees.leaf_size > 1) {
    double pooled = leaf_weight(trees, make_double2(left.x + right.x, left.y + right.y), 2);
    weights.left = weights.right = clamp(pooled, bounds.x, bounds.y);
  }
  return weights;
}

// One candidate split, scored channel by channel.
struct Candidate {
  double score = 0, left_hessian = 0, right_hessian = 0;
  bool refused = false;

  __device__ void add(const Trees& trees, int channel, double2 left, double2 total, const double2* bounds, int direction) {
    double2 right = make_double2(total.x - left.x, total.y - left.y);
    if (channel == trees.leaf_size) {
      refused |= fmin(left.x, right.x) < trees.min_child_samples;
      return;
    }
    left_hessian += left.y;
    right_hessian += right.y;
    // Division is slow where float64 is, and slowest by zero.
    if (trees.leaf_size == 1 && (left.y < trees.least_hessian || right.y < trees.least_hessian)) return;
    if (trees.is_plain) {
      score = plain_score(trees, left) + plain_score(trees, right);
      return;
    }
    ChildWeights weights = child_weights(trees, left, right, bounds[channel], direction);
    score += score_at(trees, left, weights.left) + score_at(trees, right, weights.right);
    refused |= weights.broken && trees.leaf_size == 1;
  }

  __device__ double result(const Trees& trees) const {
    bool is_light = left_hessian < trees.least_hessian || right_hessian < trees.least_hessian;
    return refused || is_light ? -POSITIVE_INFINITY : score;
  }
};
