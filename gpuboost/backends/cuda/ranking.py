"""Launches kernels/ranking.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.queries import Pairing, Queries, Swap
from gpuboost.backends.state import Array

_BLOCK = 128
_WARP_BYTES = 2 * 8 * 33 * 8  # Of shared memory, as in the kernel.


def sum_pairs(
    gpu: Launcher,
    queries: Queries,
    pairing: Pairing,
    margin: Array,
    order: Array,
    hits: Array | None,
    reciprocals: Array | None,
    key: np.uint64,
) -> tuple[Array, Array]:
    n_rows = len(margin)
    words = gpu.zeros(2 * n_rows + queries.count)
    sums, pulls = words[: 2 * n_rows].reshape(2, n_rows), words[2 * n_rows :]
    ranking = Struct(
        "ranking",
        "Ranking",
        offsets=queries.offsets,
        query=queries.query,
        gain=pairing.gain,
        discount=pairing.discount,
        units=pairing.units,
        margin=gpu.to_device(margin),
        order=order,
        hits=hits,
        reciprocals=reciprocals,
        sums=sums,
        pulls=pulls,
        bias=pairing.bias,
        costs=pairing.costs,
        n_rows=n_rows,
        n_positions=0 if pairing.bias is None else pairing.bias.shape[1],
        swap=pairing.swap,
        n_partners=pairing.n_partners,
        divides_by_gap=pairing.divides_by_gap,
    )
    if pairing.by_gain is None:
        manner = "plainly" if pairing.bias is None and pairing.swap != Swap.MAP else "fully"
        grid, kernel = (-(-n_rows // _BLOCK),), f"ranking.pair_{manner}_with_top"
        gpu.launch(kernel, grid, _BLOCK, ranking, shared=_BLOCK // 32 * _WARP_BYTES)
    else:
        places = gpu.xp.empty(n_rows, np.int64)
        places[order] = gpu.xp.arange(n_rows)
        draws = pairing.by_gain, pairing.equals, key, pairing.first_row
        grid = (gpu.blocks_for(n_rows),)
        gpu.launch("ranking.pair_at_random", grid, THREADS, ranking, places, *draws)
    return sums, pulls
