"""Where a category that the model does not know goes.

It arrives as the code after the known ones. Codes that a split does not list go left, which
training makes the heavier child. A model from elsewhere lists that code where it must go right.
"""

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest


def send_unseen(forest: Forest, schema: Schema, goes_right: np.ndarray) -> Forest:
    """Return the forest with unseen categories going right at the nodes that are marked."""
    for feature, known in schema.categories.items():
        nodes = forest.set_nodes(feature)
        forest = forest.with_codes(nodes[goes_right[nodes]], range(len(known), len(known) + 1))
    return forest


def keep_unseen(forest: Forest, old: Schema, new: Schema) -> Forest:
    """Return a forest that sends the categories that `new` adds where they went while unseen."""
    for feature, known in old.categories.items():
        count = len(new.categories[feature])
        if count > len(known):
            nodes = forest.set_nodes(feature)
            nodes = nodes[forest.lists(nodes, len(known))]
            forest = forest.with_codes(nodes, range(len(known), count + 1))
    return forest
