"""What the level loop needs from a way of finding splits."""

from typing import Protocol

from gpuboost.backends.state import Array, Cuts, Level, Trees


class Splitter(Protocol):
    """Serves one `Trees`, and keeps track of which node each row is in."""

    set_words: int  # Of a categorical split's bit set.
    # What the current trees' BIN fields refer to; None if `search` fills in thresholds itself.
    cuts: Cuts | None
    fixed_cuts: bool  # The same cuts serve every tree.
    proposes: bool  # Each tree needs `propose`.
    replayable: bool  # The other methods only call stages, on arrays that never move.

    def most_trees(self) -> int:
        """How many trees may grow together."""
        ...

    def plan(self, trees: Trees, levels: list[Level] | None, max_nodes: int) -> None:
        """Called once. The last two `levels` bound all that will be searched, if anything does."""
        ...

    def propose(self, trees: Trees) -> None:
        """Choose the candidates for new trees, whose gradients are in place."""
        ...

    def begin(self, trees: Trees, n_features: int | None) -> None:
        """Prepare for trees with a root. Each has `n_features` to split on, or with None all."""
        ...

    def search(self, trees: Trees, level: Level, allowed: Array | None, is_last: bool) -> None:
        """Move the rows into `level` and store each node's best split, as `Backend.scan` does."""
        ...

    def add_leaves(self, trees: Trees, n_nodes: int, sources: Array, margin: Array) -> None:
        """Move the rows to their leaves and add those to the margin, as the backend's does."""
        ...
