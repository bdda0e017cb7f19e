"""The shares of one secret tensor that this process holds."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


class Shares:
    """`parts` has one int64 tensor for each share that this process holds. All of a secret's shares sum to it.

    A linear map of the secret is the same map of each share, so it needs no protocol and no message.
    """

    __slots__ = ("base", "memo", "parts")

    def __init__(self, parts: Iterable[Tensor]) -> None:
        self.parts = [_in_standard_layout(part) for part in parts]
        self.base = self.parts  # the whole of which a view is a part
        # What is known about `base` and may be used again, such as an opened mask. Writing clears it.
        self.memo: dict[str, Any] = {}

    @property
    def shape(self) -> torch.Size:
        return self.parts[0].shape

    @property
    def is_whole(self) -> bool:
        """Whether this is all of `base`, in its own shape and order."""
        return self.shape == self.base[0].shape and self.parts[0].is_contiguous()

    def map(self, linear: Callable[..., Tensor], *others: "Shares") -> "Shares":
        """A linear function of this secret, and of `others`."""
        return Shares(map(linear, self.parts, *(other.parts for other in others)))

    def view(self, viewer: Callable[[Tensor], Tensor]) -> "Shares":
        """Another view of the same storage. `viewer` must not copy."""
        return self.viewed_as([viewer(part) for part in self.parts])

    def viewed_as(self, parts: list[Tensor]) -> "Shares":
        """The same, from views that were already taken."""
        view = object.__new__(Shares)
        view.parts, view.base, view.memo = parts, self.base, self.memo
        return view

    def write(self, source: "Shares") -> None:
        """Overwrites this secret, and so every view of it."""
        self.memo.clear()  # a mask that served both the old and the new value would reveal their difference
        for part, new in zip(self.parts, source.parts, strict=True):
            part.copy_(new)


def _in_standard_layout(part: Tensor) -> Tensor:
    """Strides are public, so all parties need the same. `contiguous` lets them be where a length is 0 or 1."""
    strides = _standard_strides(part.shape)
    return part if part.stride() == strides else part.contiguous().as_strided(part.shape, strides)


@functools.lru_cache(maxsize=1024)
def _standard_strides(shape: torch.Size) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()
