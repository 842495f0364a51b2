// Coordinate descent, and the margins of a linear model. Twin: gpuboost/backends/numpy/linear.py.
// gpuboost/backends/columns.py explains the fields.
//
// A wave of visits takes three launches: find each sum's largest term, add the terms as integers
// under that scale, and take the step. Integer sums do not depend on the launch shape.
// Launch: grid (visits in the wave, any, up to n_outputs), block a multiple of 32.
#include "base.cuh"

#define LEAST_EXPONENT -960

struct Descent {
  const i64* offsets;  // [n_columns + 1]
  const int* rows;
  const void* values;  // Of double if is_double, and else of float.
  double* pairs;       // [n_outputs, 2, n_rows]
  double* weights;     // [n_outputs, n_columns]
  const double* rate;  // [1]
  const int* order;    // [n_visits]
  i64* peaks;          // [n_visits, n_outputs, 2], cleared: the bits of the largest magnitudes
  i64* totals;         // [n_visits, n_outputs, 2], cleared
  double* found;       // [n_outputs, n_visits]: the weight as the visit found it
  double* steps;       // [n_outputs, n_visits]
  i64 n_rows;
  double reg_lambda;
  double reg_alpha;
  int n_columns;
  int n_outputs;
  int n_visits;
  int term_bits;
  int is_double;
};

__device__ double value_at(const void* values, int is_double, i64 at) {
  return is_double ? ((const double*)values)[at] : widen(((const float*)values)[at]);
}

__device__ i64 magnitude(double value) { return __double_as_longlong(value) & 0x7fffffffffffffffLL; }

// One column for one output.
struct Visit {
  const Descent& descent;
  int column;
  i64 sums, step, weight;  // Its places in peaks and totals, in found and steps, and in weights.
  double* pairs;

  __device__ Visit(const Descent& descent, int first, int output) : descent(descent) {
    i64 visit = first + blockIdx.x;
    column = descent.order[visit];
    sums = 2 * (visit * descent.n_outputs + output), step = (i64)output * descent.n_visits + visit;
    weight = (i64)output * descent.n_columns + column;
    pairs = descent.pairs + 2 * output * descent.n_rows;
  }

  // Calls use(g, h * x, x) for this thread's entries.
  template <class Use> __device__ void walk(Use use) const {
    i64 stop = descent.offsets[column + 1], stride = (i64)gridDim.y * blockDim.x;
    for (i64 i = descent.offsets[column] + blockIdx.y * (i64)blockDim.x + threadIdx.x; i < stop; i += stride) {
      double x = value_at(descent.values, descent.is_double, i);
      use(pairs[descent.rows[i]], pairs[descent.n_rows + descent.rows[i]] * x, x);
    }
  }

  __device__ bool is_finite() const { return max(descent.peaks[sums], descent.peaks[sums + 1]) < magnitude(POSITIVE_INFINITY); }

  __device__ double scale(int component) const {
    int exponent;
    frexp(__longlong_as_double(descent.peaks[sums + component]), &exponent);
    return ldexp(1.0, descent.term_bits - max(exponent, LEAST_EXPONENT));
  }

  // The Newton step, stopping at 0 rather than crossing it.
  __device__ double full_step() const {
    if (!is_finite()) return POSITIVE_INFINITY - POSITIVE_INFINITY;
    bool is_bias = column == descent.n_columns - 1;
    double own = descent.found[step], l2 = is_bias ? 0 : descent.reg_lambda, l1 = is_bias ? 0 : descent.reg_alpha;
    double g = descent.totals[sums] / scale(0) + l2 * own, h = descent.totals[sums + 1] / scale(1) + l2;
    if (!(h > 0)) return 0;
    return own >= g / h ? fmax(-(g + l1) / h, -own) : fmin(-(g - l1) / h, -own);
  }
};

extern "C" __global__ void find_term_peaks(Descent descent, int first) {
  for (int output = blockIdx.z; output < descent.n_outputs; output += gridDim.z) {
    Visit visit(descent, first, output);
    i64 peaks[2] = {0, 0};
    visit.walk([&](double g, double slope, double x) {
      peaks[0] = max(peaks[0], magnitude(g * x)), peaks[1] = max(peaks[1], magnitude(slope * x));
    });
    for (int component = 0; component < 2; ++component) {
      i64 peak = peaks[component];
      for (int distance = WARP / 2; distance; distance /= 2) peak = max(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
      if (!lane_id() && peak) atomicMax(descent.peaks + visit.sums + component, peak);
    }
    if (!blockIdx.y && !threadIdx.x) descent.found[visit.step] = descent.weights[visit.weight];
  }
}

extern "C" __global__ void add_terms(Descent descent, int first) {
  for (int output = blockIdx.z; output < descent.n_outputs; output += gridDim.z) {
    Visit visit(descent, first, output);
    if (!visit.is_finite()) continue;
    double g_scale = visit.scale(0), h_scale = visit.scale(1);
    i64 totals[2] = {0, 0};
    visit.walk([&](double g, double slope, double x) { totals[0] += (i64)(g * x * g_scale), totals[1] += (i64)(slope * x * h_scale); });
    for (int component = 0; component < 2; ++component) {
      i64 total = warp_sum(totals[component]);
      if (!lane_id() && total) atomic_add(descent.totals + visit.sums + component, total);
    }
  }
}

// If `moves`, the wave's columns must share no row.
extern "C" __global__ void take_steps(Descent descent, int first, int moves) {
  for (int output = blockIdx.z; output < descent.n_outputs; output += gridDim.z) {
    Visit visit(descent, first, output);
    double step = visit.full_step(), taken = *descent.rate * step;
    if (!blockIdx.y && !threadIdx.x) {
      descent.steps[visit.step] = step;
      if (moves) descent.weights[visit.weight] += taken;
    }
    if (moves && taken) visit.walk([&](double& g, double slope, double) { g += slope * taken; });
  }
}

// A missing value adds nothing, and nor does an infinite one of weight 0.
__device__ double product(double value, double weight) {
  double term = value * weight;
  return term == term ? term : 0;
}

// Adds each row's products, summed from the first feature on, plus the bias. Dense rows have no indptr.
//   weights  double [n_outputs, n_features + 1]
//   margin   double, output k of a row at k * margin_stride + row
// Launch: grid (any, up to n_outputs), any block.
extern "C" __global__ void add_products(
    const double* weights, int n_features, int n_outputs, const i64* indptr, const int* indices, const void* values,
    int is_double, i64 n_rows, double* margin, i64 margin_stride) {
  for (int output = blockIdx.y; output < n_outputs; output += gridDim.y) {
    const double* own = weights + output * (n_features + 1LL);
    for (i64 row = thread_id(); row < n_rows; row += thread_count()) {
      i64 start = indptr ? indptr[row] : row * n_features, stop = indptr ? indptr[row + 1] : start + n_features;
      double total = 0;
      for (i64 i = start; i < stop; ++i) total += product(value_at(values, is_double, i), own[indptr ? indices[i] : i - start]);
      margin[output * margin_stride + row] += total + own[n_features];
    }
  }
}
