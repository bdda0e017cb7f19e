"""Beaver's product (CRYPTO 1991) and truncation with a dealer, as in lecture 08.

The lecture subtracts its masks u and v. We add r = −u and s = −v, as its truncation does, so that one kind of opening
serves everything. With c = x + r and d = y + s public, any bilinear map has

    op(x, y) = op(c, y − d) + op(x, d) + op(r, s),

as multiplying out shows. The first two terms are linear in the secrets. The last is the dealer's, and r, s and op(r, s)
are the Beaver triple. Costs are for two parties; among n, each sends n − 1 times as much.
"""

from typing import Any

from torch import Tensor

from mylib.protocols.additive.dealer import Formula, recipe
from mylib.protocols.additive.masking import WithDealer
from mylib.protocols.shares import Shares
from mylib.protocols.truncation import to_deal, truncated
from mylib.ring.products import Bilinear


@recipe()
def product_of_masks(r: Tensor, s: Tensor, name: str, settings: tuple[Any, ...]) -> Tensor:
    return Bilinear(name, settings)(r, s)


class Product:
    """op(x, y) in two parts: the dealer's term, and the terms that the parties work out themselves."""

    def __init__(self, protocol: WithDealer, op: Bilinear, x: Shares, y: Shares) -> None:
        self.protocol, self.op, self.shape = protocol, op, op.shape(x.parts[0], y.parts[0])
        self.x, self.y = protocol.choose_mask(x), protocol.choose_mask(y)

    def dealers_term(self) -> Formula:
        return product_of_masks(self.x.mask, self.y.mask, *self.op)

    def own_terms(self) -> list[Tensor]:
        """Each local party's share of op(c, y − d) + op(x, d). 1 round, and 8 B per element of x and of y."""
        op, (c, d) = self.op, self.protocol.open_masked(self.op.name, self.x, self.y)
        terms = []
        for party, x, y in zip(self.protocol.held, self.x.secret.parts, self.y.secret.parts, strict=True):
            if party == 0:  # It takes the public op(c, d) away, through whichever factor is smaller.
                x, y = (x - c, y) if x.numel() < y.numel() else (x, y - d)
            terms.append(op.of_two(c, y, x, d))
        return terms

    def shares(self) -> Shares:
        collect = self.protocol.supplies.order(self.dealers_term())
        return Shares(map(Tensor.add_, self.own_terms(), collect(self.shape)))


@recipe()
def shifted_mask_and_top_bit(r: Tensor, shift: int, factor: int) -> Tensor:
    return to_deal(r, shift, factor)


def truncate(protocol: WithDealer, x: Shares, shift: int, factor: int) -> Shares:
    """x · factor / 2^shift, in 1 round and 8 B per element. The formula is in protocols/truncation.py."""
    masked = protocol.choose_mask(x)
    collect = protocol.supplies.order(shifted_mask_and_top_bit(masked.mask, shift, factor))
    (c,) = protocol.open_masked("truncate", masked)
    dealt = dict(zip(protocol.held, collect((2, *x.shape)), strict=True))
    return Shares(truncated(c, dealt, shift, factor).values())


def truncate_product(product: Product, shift: int) -> Shares:
    """A fixed-point product, in 2 rounds."""
    return truncate(product.protocol, product.shares(), shift, 1)
