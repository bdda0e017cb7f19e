"""The shares of one secret tensor that this process holds."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(slots=True)
class Opening:
    """A whole storage x, made public as x + r."""

    stream: int  # names the mask r
    sent_in: int | None = None  # the round, once the parties have sent their shares of x + r
    value: Tensor | None = None  # x + r, once they have arrived


@dataclass(slots=True, eq=False)
class Storage:
    """What all the views of a secret have in common: its shares, and what is kept until they are next written to."""

    parts: list[Tensor]
    opening: Opening | None = None  # see additive/mask_reuse.py
    truncated: "tuple[int, int, Shares] | None" = None  # a shift, a factor and their result: see additive/one_bit.py
    remainder: "Shares | None" = None  # see fixed/secret_check.py
    read_only: str = ""  # if a tensor must refuse to write here, why


class Shares:
    """`parts` has one int64 tensor for each share that this process holds. All of a secret's shares sum to it.

    A linear map of the secret is the same map of each share, so it needs no protocol and no message.
    """

    __slots__ = ("parts", "storage")

    def __init__(self, parts: Iterable[Tensor]) -> None:
        self.parts = [_in_standard_layout(part) for part in parts]
        self.storage = Storage(self.parts)

    @property
    def base(self) -> list[Tensor]:
        """The whole of which a view is a part."""
        return self.storage.parts

    @property
    def shape(self) -> torch.Size:
        return self.parts[0].shape

    @property
    def layout(self) -> tuple[tuple[int, ...], tuple[int, ...], int]:
        """Where this view lies in `base`, as the arguments of `as_strided`: its shape, strides and offset."""
        part = self.parts[0]
        return tuple(part.shape), part.stride(), int(part.storage_offset() - self.base[0].storage_offset())

    def fills_storage(self, strides: tuple[int, ...]) -> bool:
        """Whether this view has these strides, and reaches from the start of its storage to the end."""
        part = self.parts[0]
        is_whole = self.base[0].numel() == extent(part.shape, strides)
        return is_whole and part.stride() == strides and not part.storage_offset()

    def copy(self, strides: tuple[int, ...]) -> "Shares":
        """The same secret in a new storage, with these strides. The storage itself is flat, as its mask will be."""
        words = Shares(part.new_zeros(extent(self.shape, strides)) for part in self.parts)
        copy = words.view(lambda part: part.as_strided(self.shape, strides))
        copy.write(self)
        return copy

    def compact(self) -> "Shares":
        """The same secret, to be read, spanning a storage no larger than itself: a part of something stands alone."""
        if self.parts is self.storage.parts:
            return self
        shape, strides = self.shape, self.parts[0].stride()
        words = extent(shape, strides)
        if words > shape.numel():
            return Shares(self.parts)
        if words == self.base[0].numel():
            return self
        return Shares(part.as_strided([words], [1]) for part in self.parts).view(
            lambda part: part.as_strided(shape, strides)
        )

    def map(self, linear: Callable[..., Tensor], *others: "Shares") -> "Shares":
        """A linear function of this secret, and of `others`."""
        return Shares(map(linear, self.parts, *(other.parts for other in others)))

    def view(self, viewer: Callable[[Tensor], Tensor]) -> "Shares":
        """Another view of the same storage. `viewer` must not copy."""
        return self.viewed_as([viewer(part) for part in self.parts])

    def viewed_as(self, parts: list[Tensor]) -> "Shares":
        """The same, from views that were already taken."""
        view = object.__new__(Shares)
        view.parts, view.storage = parts, self.storage
        return view

    def write(self, source: "Shares") -> None:
        """Overwrites this secret, and so every view of it."""
        self.storage.opening = None  # a mask that served both the old and the new value would reveal their difference
        self.storage.truncated = self.storage.remainder = None
        for part, new in zip(self.parts, source.parts, strict=True):
            part.copy_(new)


@functools.lru_cache(maxsize=1024)
def standard_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a new tensor, and so of every storage and of every mask."""
    return torch.empty(shape, device="meta").stride()


@functools.lru_cache(maxsize=1024)
def extent(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many words of storage lie between a tensor's first element and its last, both included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _in_standard_layout(part: Tensor) -> Tensor:
    """Strides are public, so all parties need the same. `contiguous` lets them be where a length is 0 or 1."""
    strides = standard_strides(part.shape)
    return part if part.stride() == strides else part.contiguous().as_strided(part.shape, strides)
