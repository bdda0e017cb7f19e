"""A secret fixed-point tensor: shares, and a public number of fraction bits.

These bare operations wrap round silently. arithmetic.py adds precision.py's choice of bits, and the range check.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from mylib.fixed.context import Context
from mylib.protocols import Shares
from mylib.protocols.shares import standard_strides
from mylib.ring.fixed_point import USABLE_BITS, encode
from mylib.ring.products import MUL, Bilinear


@dataclass(slots=True)
class Record:
    """What all views of one storage have in common."""

    bits: int  # fraction bits; 0 for integers and bools
    spare: int = 0  # how many of those the next product drops: see precision.py
    dtype: torch.dtype | None = None  # what torch is told. None until the value becomes a tensor.
    blank: bool = False  # made by zeros_like or the like, so it takes on the precision of the first thing written
    writes: int = 0
    beyond: tuple[float, ...] = ()  # the numbers out of range, such as −inf, that it may hold: see infinity.py
    tail: Any = None  # a second word of digits: see tails.py
    is_raw: bool = False  # fresh from a rule, so it may lie outside the range of a narrow dtype


class Fixed:
    """The real numbers X / 2^bits, where X is the secret integer tensor that `shares` add up to."""

    serial = 0  # which of the session's tensors it is, once it is one. Real parties compare these.

    def __init__(self, context: Context, shares: Shares, record: Record) -> None:
        self.context, self.shares, self.record, self.shape = context, shares, record, shares.shape

    @property
    def bits(self) -> int:
        return self.record.bits

    @property
    def kept_bits(self) -> int:
        """The fraction bits that a result inherits."""
        return self.record.bits - self.record.spare

    def like(self, shares: Shares, bits: int | None = None, spare: int = 0) -> "Fixed":
        """A new value in the same session, by default with the same precision."""
        return Fixed(
            self.context, shares, Record(self.bits, self.record.spare) if bits is None else Record(bits, spare)
        )

    @staticmethod
    def constant(context: Context, encoded: Tensor, bits: int) -> "Fixed":
        """A public value, already encoded, in the form of shares."""
        return Fixed(context, context.protocol.constant(encoded.to(context.device)), Record(bits))

    # Linear maps act share by share.

    def map(self, linear: Callable[..., Tensor], *others: "Fixed") -> "Fixed":
        """A linear function of this value and of `others`, which have the same fraction bits."""
        return self.like(self.shares.map(linear, *(other.shares for other in others)))

    def view(self, viewer: Callable[[Tensor], Tensor]) -> "Fixed":
        return Fixed(self.context, self.shares.view(viewer), self.record)

    def __getitem__(self, index: Any) -> "Fixed":
        """Integers and slices only, since the result is a view."""
        return self.view(lambda part: part[index])

    def __add__(self, other: "Fixed | float") -> "Fixed":
        if isinstance(other, Fixed):
            return self.map(torch.add, other)
        return self.plus_encoded(encode(torch.tensor(other, dtype=torch.float64), self.bits))

    def __sub__(self, other: "Fixed | float") -> "Fixed":
        return self.map(torch.sub, other) if isinstance(other, Fixed) else self + -other

    def __neg__(self) -> "Fixed":
        return self.map(torch.neg)

    def plus_encoded(self, encoded: Tensor) -> "Fixed":
        return self.like(self.context.protocol.add_public(self.shares, encoded.to(self.context.device)))

    def times_integer(self, factor: Tensor | int) -> "Fixed":
        return self.map(lambda part: part * factor)

    def relabel(self, bits: int, spare: int = 0) -> "Fixed":
        """The same integers, read with other fraction bits: a free multiplication by a power of two."""
        return self.like(self.shares, bits, spare)

    # The rest needs the protocol.

    def with_bits(self, bits: int, spare: int = 0) -> "Fixed":
        """The same numbers with other fraction bits. More are free; fewer take a truncation."""
        if bits < self.bits:
            return self.like(self.context.protocol.truncate(self.shares, self.bits - bits), bits, spare)
        return (self if bits == self.bits else self.times_integer(1 << (bits - self.bits))).relabel(bits, spare)

    def times_number(self, factor: float | Fraction) -> "Fixed":
        """A product with a public number, to the last bit. A whole one is free, and any other takes a truncation."""
        whole, numerator = divmod(round(factor * 2**USABLE_BITS), 2**USABLE_BITS)
        if numerator == 0:
            return self.times_integer(whole)
        common = math.gcd(numerator, 2**USABLE_BITS)  # in lowest terms, a power of two is an ordinary truncation
        shift = USABLE_BITS + 1 - common.bit_length()
        part = self.like(self.context.protocol.truncate(self.shares, shift, numerator // common))
        return part + self.times_integer(whole) if whole else part

    def times(self, other: "Fixed", bits: int | None = None, op: Bilinear = MUL) -> "Fixed":
        """A product with `bits` fraction bits: by default all that it has."""
        natural = self.bits + other.bits
        bits = natural if bits is None else bits
        shift = max(0, natural - bits)
        product = self.context.protocol.bilinear(op, self.shares, other.shares, shift)
        return self.like(product, natural - shift).with_bits(bits)

    def below(self, thresholds: Sequence[int]) -> "Fixed":
        """(T, *shape): 1 where the encoded value is below each of the encoded thresholds, and 0 elsewhere."""
        protocol = self.context.protocol
        bit = protocol.quick_sign(self.shares, torch.tensor(thresholds, device=self.context.device))
        return self.like(protocol.to_number(bit), 0)

    def select(self, x: "Fixed") -> "Fixed":
        """x where this value, which is 0 or 1, is 1; and 0 elsewhere."""
        return x.like(self.times(x).shares)

    def logical_not(self) -> "Fixed":
        return -self + 1


class Condition(Fixed):
    """The outcome of a comparison. It stays in the protocol's own form of bits, which selects more cheaply than a
    product does, until something asks for its shares."""

    def __init__(self, context: Context, bit: Any, shape: torch.Size, negated: bool) -> None:
        self.context, self.record, self.shape = context, Record(0, dtype=torch.bool), shape
        self._bit, self._negated = bit, negated
        self.strides = standard_strides(shape)  # those that its shares will have

    def with_strides(self, strides: tuple[int, ...]) -> "Condition":
        twin = Condition(self.context, self._bit, self.shape, self._negated)
        twin.strides = strides
        return twin

    @staticmethod
    def is_below(x: Fixed, threshold: int, quick: bool = False) -> "Condition":
        """Whether the encoded value is below the encoded threshold."""
        sign = x.context.protocol.quick_sign if quick else x.context.protocol.sign
        bit = sign(x.shares, torch.tensor([threshold], device=x.context.device))
        return Condition(x.context, bit, x.shape, negated=False)

    def __getattr__(self, name: str) -> Any:
        """Makes `shares` at its first use. cached_property would hold a lock while the protocol waits for a round."""
        if name != "shares":
            raise AttributeError(name)
        number = self.like(self.context.protocol.to_number(self._bit))[0]
        return vars(self).setdefault(
            name, (number.logical_not() if self._negated else number).shares.copy(self.strides)
        )

    def select(self, x: Fixed) -> Fixed:
        if self.record.writes or broadcast_shape(self.shape, x.shape) != self.shape:
            return super().select(x)
        x = x.view(lambda part: part.expand(self.shape))
        selected = x.like(self.context.protocol.select(self._bit, x[None].shares).map(lambda part: part[0]))
        return x - selected if self._negated else selected

    def logical_not(self) -> Fixed:
        if self.record.writes:
            return super().logical_not()
        return Condition(self.context, self._bit, self.shape, not self._negated)


def broadcast_shape(a: torch.Size, b: torch.Size) -> torch.Size:
    return a if a == b else torch.broadcast_tensors(torch.empty(()).expand(a), torch.empty(()).expand(b))[0].shape


def stack(values: Sequence[Fixed]) -> Fixed:
    """Values with the same fraction bits along a new first dimension, so that they share their rounds."""
    return values[0].map(lambda *parts: torch.stack(torch.broadcast_tensors(*parts)), *values[1:])


def cat(values: Sequence[Fixed]) -> Fixed:
    return values[0].map(lambda *parts: torch.cat(parts), *values[1:])
