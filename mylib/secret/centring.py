"""Lets `x - mean` reuse the difference that `var_mean` has already made. A protocol then masks and opens it only once.

Batch norm and layer norm both do just that, on their largest tensor.
"""

import weakref

from mylib.secret.fixed import Fixed
from mylib.secret.public import Operand


class _Mean:
    """Stands in a mean's memo, and so lasts until the mean is freed or written to."""

    def __init__(self, shape: list[int]) -> None:
        self.shape = shape  # as it broadcasts against x


def remember(x: Fixed, mean: Fixed, mean_shape: list[int], difference: Fixed) -> None:
    """The difference is kept only while both x and the mean are alive and unchanged."""
    if x.bits and x.shares.is_whole:
        mean.shares.memo["mean"] = _Mean(mean_shape)
        x.shares.memo["centred"] = weakref.WeakKeyDictionary({mean.shares.memo["mean"]: difference})


def recall(x: Operand, y: Operand) -> Fixed | None:
    """x − y if it is known. It is handed over once, since the caller may write to it."""
    if not (isinstance(x, Fixed) and isinstance(y, Fixed)) or (mean := y.shares.memo.get("mean")) is None:
        return None
    shape = [1] * (len(x.shape) - len(y.shape)) + list(y.shape)
    if not (x.shares.is_whole and shape == mean.shape and y.shares.parts[0].is_contiguous()):
        return None
    return x.shares.memo.get("centred", {}).pop(mean, None)
