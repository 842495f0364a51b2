"""The emulator catches the faults that it is trusted to catch."""

import numpy as np
import pytest

SOURCE = """
extern "C" __global__ void add(int* values, int n, int term) {
  if (threadIdx.x < n) values[threadIdx.x] += term;
}
extern "C" __global__ void rotate(int* values, int with_barrier) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = values[threadIdx.x];
  if (with_barrier) __syncthreads();
  values[threadIdx.x] = staged[(threadIdx.x + 1) % blockDim.x];
}
"""


@pytest.fixture
def launch(cuda, emulated):
    return lambda name, *args, **options: cuda.launch(
        f"test.{name}", (1,), 64, *args, source=SOURCE, **options
    )


def test_overruns_and_wrong_types(cuda, launch):
    with pytest.raises(RuntimeError, match="illegal memory access"):
        launch("add", cuda.xp.zeros(32, np.int32), 33, 1)
    with pytest.raises(TypeError, match="points to int"):
        launch("add", cuda.xp.zeros(32), 32, 1)
    with pytest.raises(TypeError, match="device array"):
        launch("add", np.zeros(32, np.int32), 32, 1)
    with pytest.raises(TypeError, match="cannot be mixed"):
        cuda.xp.zeros(3) + np.zeros(3)


def test_barriers_and_the_shared_memory_limit(cuda, launch):
    def rotated(with_barrier, shared=256):
        values = cuda.to_device(np.arange(64, dtype=np.int32))
        launch("rotate", values, with_barrier, shared=shared)
        return values.tolist()

    assert rotated(True) == [*range(1, 64), 0] != rotated(False)
    with pytest.raises(ValueError, match="shared memory"):
        rotated(True, 65 << 10)


def test_a_replay_freezes_its_arguments(cuda, launch):
    values, terms = cuda.xp.zeros(4, np.int32), [1]
    replay = cuda.record(lambda: launch("add", values, 4, terms[0]))
    terms[0] = 100
    replay()
    replay()
    assert values.tolist() == [3] * 4


@pytest.mark.parametrize("order", ["C", "F", "strided", "long rows"])
def test_large_uploads_keep_every_layout(cuda, order):
    values = np.arange(3_000_000, dtype=np.float32).reshape(-1, 30)
    views = {
        "C": values,
        "F": np.asfortranarray(values),
        "strided": values[::-1, ::2],
        "long rows": values.reshape(2, -1),
    }
    np.testing.assert_array_equal(cuda.to_host(cuda.to_device(views[order])), views[order])
