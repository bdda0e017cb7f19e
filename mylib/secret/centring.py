"""Lets `x - mean` reuse the difference that `var_mean` has already made. A protocol then masks and opens it only once.

Batch norm and layer norm both do just that, on their largest tensor.
"""

from typing import NamedTuple

from mylib.secret.fixed import Fixed
from mylib.secret.public import Operand


class _Centred(NamedTuple):
    difference: Fixed
    mean_shape: list[int]  # as it broadcasts against x
    token: object  # it is in the mean's memo too, for as long as nothing is written there


def remember(x: Fixed, mean: Fixed, mean_shape: list[int], difference: Fixed) -> None:
    if x.bits and x.shares.is_whole:
        token = mean.shares.memo["mean"] = object()
        x.shares.memo["centred"] = _Centred(difference, mean_shape, token)


def recall(x: Operand, y: Operand) -> Fixed | None:
    """x − y if it is known. It is handed over once, since the caller may write to it."""
    if not (isinstance(x, Fixed) and isinstance(y, Fixed)):
        return None
    known = x.shares.memo.get("centred")
    if known is None or y.shares.memo.get("mean") is not known.token:
        return None
    shape = [1] * (len(x.shape) - len(y.shape)) + list(y.shape)
    if not (x.shares.is_whole and shape == known.mean_shape and y.shares.parts[0].is_contiguous()):
        return None
    return x.shares.memo.pop("centred").difference
