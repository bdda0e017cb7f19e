"""A shortcut for a sum of products: the dealer adds up its terms before it deals, so it sends as much as for one."""

import functools
from collections.abc import Sequence

from torch import Tensor

from mylib.protocols.additive.beaver import Product
from mylib.protocols.additive.dealer import Formula, recipe
from mylib.protocols.additive.masking import WithDealer
from mylib.protocols.shares import Shares
from mylib.ring.products import MUL


@recipe()
def sum_of_terms(*terms: Tensor) -> Tensor:
    return functools.reduce(Tensor.add_, terms)


class SumOfProducts(Product):
    """addend + Σ x · y, in the same two parts as one product."""

    def __init__(self, protocol: WithDealer, pairs: Sequence[tuple[Shares, Shares]], addend: Shares) -> None:
        self.products = [Product(protocol, MUL, x, y) for x, y in pairs]
        self.protocol, self.shape, self.addend = protocol, self.products[0].shape, addend

    def dealers_term(self) -> Formula:
        return sum_of_terms(*(product.dealers_term() for product in self.products))

    def own_terms(self) -> list[Tensor]:
        self.protocol.open_masked(MUL.name, *(factor for each in self.products for factor in (each.x, each.y)))
        by_party = zip(*(product.own_terms() for product in self.products), self.addend.parts, strict=True)
        return [functools.reduce(Tensor.add_, terms) for terms in by_party]
