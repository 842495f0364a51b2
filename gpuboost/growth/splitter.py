"""What the level loop needs from a way of finding splits."""

from typing import Protocol

import numpy as np

from gpuboost.backends.state import Array, Cuts, Level, Trees


class Splitter(Protocol):
    """Serves one `Trees`, and keeps track of which node each row is in."""

    set_words: int  # Of a categorical split's bit set.
    # What the current trees' BIN fields refer to; None if `search` fills in thresholds itself.
    cuts: Cuts | None
    fixed_cuts: bool  # The same cuts serve every tree.
    replayable: bool  # `search` only calls backend stages, on arrays that never move.

    def most_trees(self) -> int:
        """How many trees may grow together."""
        ...

    def begin(self, trees: Trees, features: np.ndarray | None, levels: list[Level] | None) -> None:
        """Prepare for new trees, whose gradients are in place.

        `features` is `trees.features` on the host, or None for all. `levels` bound those that
        will be searched, if the depth does.
        """
        ...

    def search(self, trees: Trees, level: Level, allowed: Array | None, is_last: bool) -> None:
        """Move the rows into `level` and store each node's best split, as `Backend.scan` does."""
        ...

    def add_leaves(self, trees: Trees, records: Array, sources: Array, margin: Array) -> None:
        """Move the rows to their leaves and add those to the margin, as the backend's does."""
        ...
