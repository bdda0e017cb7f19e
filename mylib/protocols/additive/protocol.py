"""The protocol with a dealer: its products and truncations are in beaver.py, and here is what it does with bits.

A comparison's result is kept as in lecture 10: opened under a random bit t, of which the parties hold additive shares.
Costs are for two parties; among n, each sends n − 1 times as much.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mylib.net import Request
from mylib.protocols.additive import fourier
from mylib.protocols.additive.beaver import Product
from mylib.protocols.additive.comparison import Comparison
from mylib.protocols.additive.dealer import Dealer, Mask, recipe
from mylib.protocols.additive.masking import Masked, WithDealer
from mylib.protocols.additive.sums import SumOfProducts
from mylib.protocols.additive.variants import FASTEST
from mylib.protocols.interface import TRIALS
from mylib.protocols.shares import Shares
from mylib.ring.bits import unpack, word_count
from mylib.ring.products import Bilinear
from mylib.ring.twins import Kernel


class MaskedBit(NamedTuple):
    """The bits b = flipped XOR t, for a random t."""

    flipped: Tensor  # public zeros and ones
    t: Mask  # packed, (T, words)
    t_shares: list[Tensor]  # t again, as additive shares of 0 and 1


@recipe()
def bits_as_numbers(t: Tensor, elements: int) -> Tensor:
    return unpack(t, elements)


@recipe()
def bits_times_mask(t: Tensor, r: Tensor) -> Tensor:
    return unpack(t, r.numel() // len(t)).reshape(r.shape) * r


@Kernel
def selected(flipped: Tensor, c: Tensor, x: Tensor, t: Tensor, t_r: Tensor) -> Tensor:
    """One party's share of b·x, from its shares of x, t and t·r. That is t·x = t·c − t·r, or x − t·x if flipped."""
    t_x = (t * c).sub_(t_r)
    return torch.where(flipped.bool(), x - t_x, t_x)


class Additive(WithDealer):
    """Secure while the dealer colludes with nobody and at least one party keeps its shares to itself."""

    name = "additive"
    party_counts = range(2, 9)
    variants = FASTEST

    @classmethod
    def make_dealer(cls, parties: int, seed: int | None, device: torch.device) -> Callable[[int, Request], Tensor]:
        return Dealer(parties, seed, device)

    def choose_mask(self, x: Shares) -> Masked:
        return self.variants.choose_mask(self, x)

    def bilinear(self, op: Bilinear, x: Shares, y: Shares, shift: int) -> Shares:
        product = Product(self, op, x, y)
        return self.variants.truncate_product(product, shift) if shift else product.shares()

    def multiply_add(self, pairs: Sequence[tuple[Shares, Shares]], addend: Shares, shift: int) -> Shares:
        return self.variants.truncate_product(SumOfProducts(self, pairs, addend), shift)

    def truncate(self, x: Shares, shift: int, factor: int = 1) -> Shares:
        return self.variants.truncate(self, x, shift, factor)

    @property
    def has_series(self) -> bool:  # type: ignore[override]
        return self.variants.has_series

    def series(self, x: Shares, frequency: int, amplitudes: Tensor) -> Shares:
        return fourier.series(self, x, frequency, amplitudes)

    def sign(self, x: Shares, thresholds: Tensor) -> MaskedBit:
        """6 rounds; 8 B per element, and 5.75 B more for each threshold. See comparison.py."""
        return self._sign(x, thresholds, self.variants.comparison)

    def quick_sign(self, x: Shares, thresholds: Tensor) -> MaskedBit:
        """4 rounds, and 10 B more from the dealer for each element and threshold. See wide_tree.py."""
        return self._sign(x, thresholds, self.variants.quick_comparison)

    def _sign(self, x: Shares, thresholds: Tensor, method: Callable[..., Comparison]) -> MaskedBit:
        masked = self.choose_mask(x)
        comparison = method(self, masked.mask, len(thresholds))

        def find_bits() -> list[Tensor]:
            (c,) = self.open_masked("compare", masked)
            return comparison.is_negative(c, thresholds)

        return self._masked_bit((len(thresholds), *x.shape), find_bits)

    def any_below(self, x: Shares, thresholds: Tensor) -> Shares:
        """4 rounds."""
        from mylib.protocols.additive.rough_comparison import some_signs  # only a checked session needs it

        return self.to_number(self._masked_bit((TRIALS, 64), lambda: some_signs(self, x, thresholds)))

    def _masked_bit(self, shape: tuple[int, ...], find_bits: Callable[[], list[Tensor]]) -> MaskedBit:
        """Opens XOR-shared bits under a random t. They are found only once the dealer has been asked for t."""
        rows, elements = shape[0], math.prod(shape[1:])
        t = self.supplies.new_mask((rows, word_count(elements)), binary=True)
        collect = self.supplies.order(bits_as_numbers(t, elements))
        under_t = list(map(torch.bitwise_xor, find_bits(), self.supplies.shares_of(t)))
        (flipped,) = self.open("compare", [under_t], torch.bitwise_xor)
        t_shares = [part.view(shape) for part in collect((rows, elements))]
        return MaskedBit(unpack(flipped, elements).reshape(shape), t, t_shares)

    def select(self, bit: MaskedBit, x: Shares) -> Shares:
        """1 round and 8 B per element; free if x kept its mask from the comparison, as in ReLU."""
        masked = self.choose_mask(x)
        collect = self.supplies.order(bits_times_mask(bit.t, masked.mask))
        (c,) = self.open_masked("select", masked)
        return Shares(
            selected(bit.flipped, c, *own) for own in zip(x.parts, bit.t_shares, collect(x.shape), strict=True)
        )

    def to_number(self, bit: MaskedBit) -> Shares:
        """No message: the bit is 1 − t where it is flipped, and t elsewhere."""
        direction = torch.rsub(bit.flipped, 1, alpha=2)
        return self.add_public(Shares(t * direction for t in bit.t_shares), bit.flipped)
