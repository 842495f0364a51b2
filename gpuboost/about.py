"""What this installation can do."""

from typing import Any

from gpuboost import XGBOOST_VERSION, __version__
from gpuboost.backends import CPU, choose_backend, cuda


def build_info() -> dict[str, Any]:
    """Describe this installation, under the keys that programs read from XGBoost's `build_info`.

    `USE_CUDA` says whether `device="cuda"` works here and now, and `USE_NCCL` whether GPUs can also
    exchange histograms directly. `DEVICE` is what `device="auto"` chooses, and `DEVICE_REASON` why.
    """
    backend, reason = choose_backend("auto")
    has_gpu = backend is not CPU
    return {
        "GPUBOOST_VERSION": __version__,
        "XGBOOST_VERSION": XGBOOST_VERSION,
        "DEVICE": backend.name,
        "DEVICE_REASON": reason,
        "USE_CUDA": has_gpu,
        "USE_NCCL": has_gpu and cuda.load_runtime().has_nccl(),
        "USE_OPENMP": False,
        "USE_RMM": False,
        "USE_FEDERATED": False,
        "DEBUG": False,
    }
