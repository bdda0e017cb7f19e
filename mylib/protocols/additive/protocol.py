"""Products, truncation and selection with a dealer (lectures 08 and 10).

Each follows one pattern: open c = x + r for a random mask r, compute on the public c, and cancel r with shares that the
dealer made from r alone. The costs below are for two parties; among n, each sends n − 1 times as much.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mylib.net import Network, Request
from mylib.protocols.additive import one_bit, one_product
from mylib.protocols.additive.comparison import Comparison
from mylib.protocols.additive.dealer import Dealer, Mask, Supplies, recipe
from mylib.protocols.additive_sharing import AdditiveSharing
from mylib.protocols.shares import Shares
from mylib.protocols.truncation import to_deal, truncated
from mylib.ring.bits import unpack, word_count
from mylib.ring.generator import Generator
from mylib.ring.products import Bilinear


class MaskedBit(NamedTuple):
    """The bits b = flipped XOR t, for a random t."""

    flipped: Tensor  # public zeros and ones
    t: Mask  # packed, (T, words)
    t_shares: list[Tensor]  # t again, as additive shares of 0 and 1

    @property
    def direction(self) -> Tensor:
        """1 or −1, such that b = flipped + direction·t."""
        return torch.rsub(self.flipped, 1, alpha=2)


@dataclass
class Masked:
    """A whole storage under a mask. It is kept in the storage's memo, so backward pays nothing for a tensor that
    forward has opened, in whatever view. Opening the same x + r twice would tell nobody anything new."""

    mask: Mask
    round: int  # in which it is opened
    opened: Tensor | None = None


class Opening:
    """A view of a secret, on its way to being opened as x + r."""

    def __init__(self, x: Shares, supplies: Supplies, round: int) -> None:
        masked = x.memo.get("masked")
        # One that is still to be opened will do, if that is in this very round: as in x * x.
        self.is_new = masked is None or (masked.opened is None and masked.round != round)
        if self.is_new:
            if x.base[0].numel() > x.parts[0].numel():
                x = Shares(x.parts)  # a small part of something large is masked on its own
            x.memo["masked"] = Masked(supplies.new_mask(x.base[0].shape), round)
        self.base, self.masked, part = x.base, x.memo["masked"], x.parts[0]
        offset = part.storage_offset() - x.base[0].storage_offset()
        self.mask = self.masked.mask._replace(shape=tuple(part.shape), strides=part.stride(), offset=offset)


@recipe()
def product_of_masks(r: Tensor, s: Tensor, name: str, settings: tuple[Any, ...]) -> Tensor:
    return Bilinear(name, settings)(r, s)


@recipe()
def shifted_mask_and_top_bit(r: Tensor, shift: int, factor: int) -> Tensor:
    return to_deal(r, shift, factor)


@recipe()
def truncation_of_product(r: Tensor, s: Tensor, u: Tensor, name: str, settings: tuple[Any, ...], shift: int) -> Tensor:
    return to_deal(u.sub_(Bilinear(name, settings)(r, s)), shift)


@recipe()
def bits_as_numbers(t: Tensor, elements: int) -> Tensor:
    return unpack(t, elements)


@recipe()
def bits_times_mask(t: Tensor, r: Tensor) -> Tensor:
    return unpack(t, r.numel() // len(t)).reshape(r.shape) * r


class Additive(AdditiveSharing):
    """Secure while the dealer colludes with nobody and at least one party keeps its shares to itself."""

    name = "additive"
    party_counts = range(2, 9)

    def __init__(self, network: Network, seed: int | None, device: torch.device) -> None:
        super().__init__(network, seed, device)
        self.supplies = Supplies(network, device)
        self._dither = Generator.for_role("dither", 0, device)  # public: it hides nothing, and only decides roundings

    @classmethod
    def make_dealer(cls, parties: int, seed: int | None, device: torch.device) -> Callable[[int, Request], Tensor]:
        return Dealer(parties, seed, device)

    def bilinear(self, op: Bilinear, x: Shares, y: Shares, shift: int) -> Shares:
        """Beaver's product (CRYPTO 1991), for any bilinear map. 1 round, and 8 B per element of x and of y.

        With c = x + r and d = y + s public, op(x, y) = op(c, y − d) + op(x, d) + op(r, s).

        A truncation takes 1 more round, and then nobody needs shares of op(r, s). The parties leave it out, add a fresh
        mask u, and open the sum. That is the product under the mask u − op(r, s), which the dealer knows.

        Two parties have shortcuts for large tensors, in one_product.py and one_bit.py.
        """
        openings, shape = self._prepare(x, y), op.shape(x.parts[0], y.parts[0])
        masks = [opening.mask for opening in openings]
        if self._takes_one_product(op, x, y):
            masks = one_product.dealers_factors(*masks)
        if shift and not self._takes_one_bit(shape):
            u = self.supplies.new_mask(shape)
            collect = self.supplies.order(truncation_of_product, [*masks, u], *op, shift)
            terms = self._own_terms(op, x, y, openings)
            (opened,) = self.open("truncate", [list(map(Tensor.add_, terms, self.supplies.shares_of(u)))])
            return self._truncated(opened, collect((2, *shape)), shift)
        collect = self.supplies.order(product_of_masks, masks, *op)
        finish = one_bit.Truncation(self, self.supplies, shape.numel(), shift) if shift else Shares
        return finish(list(map(Tensor.add_, self._own_terms(op, x, y, openings), collect(shape))))

    def _own_terms(self, op: Bilinear, x: Shares, y: Shares, openings: list[Opening]) -> list[Tensor]:
        """Opens c and d, and works out each local party's share of the product, less the dealer's term."""
        c, d = self._open_masked(op.name, openings)
        if self._takes_one_product(op, x, y):
            masks = (self.supplies.shares_of(opening.mask) for opening in openings)
            return [one_product.own_term(op, c, d, *own) for own in zip(*masks, self.held, strict=True)]
        return [
            op.add_to(op(c, y_part - d if party == 0 else y_part), x_part, d)
            for x_part, y_part, party in zip(x.parts, y.parts, self.held, strict=True)
        ]

    def _takes_one_product(self, op: Bilinear, x: Shares, y: Shares) -> bool:
        return self.network.parties == 2 and op.is_heavy(x.parts[0], y.parts[0])

    def _takes_one_bit(self, shape: torch.Size) -> bool:
        return self.network.parties == 2 and shape.numel() >= one_bit.PAYS_FROM

    def truncate(self, x: Shares, shift: int, factor: int = 1) -> Shares:
        """1 round and 8 B per element, or 1 B by one_bit.py. See protocols/truncation.py."""
        smallest = min(x.shape, x.base[0].shape, key=torch.Size.numel)  # an expanded view is larger than its storage
        if self._takes_one_bit(smallest) and "masked" not in x.memo:  # what is opened already takes no round
            return self._truncate_with_one_bit(x, shift, factor)
        openings = self._prepare(x)
        collect = self.supplies.order(shifted_mask_and_top_bit, [openings[0].mask], shift, factor)
        (opened,) = self._open_masked("truncate", openings)
        return self._truncated(opened, collect((2, *x.shape)), shift, factor)

    def _truncate_with_one_bit(self, x: Shares, shift: int, factor: int) -> Shares:
        """It leaves no opening to use again, so the result is kept: backward often truncates one gradient twice."""
        if x.base[0].numel() > x.shape.numel():
            x = Shares(x.parts)  # a small part of something large is truncated on its own
        settings, whole = x.memo.get("truncated", (None, None))
        if settings != (shift, factor):
            truncation = one_bit.Truncation(self, self.supplies, x.base[0].numel(), shift, factor)
            dither = self._dither.draw(x.base[0].shape)  # shares need not be uniform: a constant's are not
            parts = zip(self.held, x.base, strict=True)
            whole = truncation([part + dither if party == 0 else part - dither for party, part in parts])
            x.memo["truncated"] = (shift, factor), whole
        offset = x.parts[0].storage_offset() - x.base[0].storage_offset()
        return whole.map(lambda part: part.as_strided(x.shape, x.parts[0].stride(), offset).clone())

    def _truncated(self, opened: Tensor, dealt: list[Tensor], shift: int, factor: int = 1) -> Shares:
        return Shares(truncated(opened, dict(zip(self.held, dealt, strict=True)), shift, factor).values())

    def sign(self, x: Shares, thresholds: Tensor) -> MaskedBit:
        """6 rounds; 8 B per element, and 5.75 B more for each threshold. See comparison.py."""
        shape, elements = (len(thresholds), *x.shape), x.shape.numel()
        openings = self._prepare(x)
        comparison = Comparison(self, self.supplies, openings[0].mask, len(thresholds))
        t = self.supplies.new_mask((len(thresholds), word_count(elements)), binary=True)
        collect = self.supplies.order(bits_as_numbers, [t], elements)

        negative = comparison.is_negative(self._open_masked("compare", openings)[0], thresholds)
        masked = list(map(torch.bitwise_xor, negative, self.supplies.shares_of(t)))
        (flipped,) = self.open("compare", [masked], torch.bitwise_xor)
        t_shares = [part.view(shape) for part in collect((len(thresholds), elements))]
        return MaskedBit(unpack(flipped, elements).reshape(shape), t, t_shares)

    def select(self, bit: MaskedBit, x: Shares) -> Shares:
        """1 round and 8 B per element; free if x is what was compared, as in ReLU. It uses t·x = t·c − t·r."""
        openings = self._prepare(x)
        collect = self.supplies.order(bits_times_mask, [bit.t, openings[0].mask])
        (c,) = self._open_masked("select", openings)
        direction = bit.direction
        return Shares(
            (t * c).sub_(t_r).mul_(direction).addcmul_(bit.flipped, part)
            for part, t, t_r in zip(x.parts, bit.t_shares, collect(x.shape), strict=True)
        )

    def to_number(self, bit: MaskedBit) -> Shares:
        """No message: the bit is 1 − t where it is flipped, and t elsewhere."""
        return self.add_public(Shares(t * bit.direction for t in bit.t_shares), bit.flipped)

    def _prepare(self, *secrets: Shares) -> list[Opening]:
        """Chooses the masks. The dealer can be asked about them before anything is opened."""
        return [Opening(x, self.supplies, self.network.rounds) for x in secrets]

    def _open_masked(self, step: str, openings: list[Opening]) -> list[Tensor]:
        """x + r for each secret, in 1 round, or in none if all were opened before."""
        if any(opening.masked.opened is None for opening in openings):
            new = [opening for opening in openings if opening.is_new]
            sums = [list(map(Tensor.add_, self.supplies.shares_of(item.masked.mask), item.base)) for item in new]
            for opening, opened in zip(new, self.open(step, sums), strict=True):
                opening.masked.opened = opened
        return [opening.mask.view_of(opening.masked.opened) for opening in openings]
