// Running sums of integers over a range that one block owns.
#include "base.cuh"

// Calls use(i, term(i), carry + the terms through i) for each i of [first, stop), and returns carry + all terms.
// A warp takes one stretch, so a thread meets its terms in rising order. The whole block must call.
template <class T, class Index, class Term, class Use> __device__ T scan_range(Index first, Index stop, T carry, Term term, Use use) {
  Index length = (stop - first + (int)blockDim.x - 1) / (int)blockDim.x * WARP;
  first += (int)threadIdx.x / WARP * length;
  stop = min(stop, first + length);
  T own = 0;
#pragma unroll 8
  for (Index i = first + lane_id(); i < stop; i += WARP) own += term(i);
  T before = of_lane(block_prefix(own, carry) - own, 0);
  T next = first + lane_id() < stop ? term(first + lane_id()) : 0;
  for (Index i = first + lane_id(); i - lane_id() < stop; i += WARP) {
    own = next;
    next = i + WARP < stop ? term(i + WARP) : 0;  // Loads while this step's sum is taken.
    T through = before + warp_prefix(own);
    if (i < stop) use(i, own, through);
    before = of_lane(through, WARP - 1);
  }
  return carry;
}
