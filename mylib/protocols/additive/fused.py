"""A shortcut for a product that is truncated at once: nobody needs shares of the dealer's term.

The parties leave that term out, add a fresh mask u to the rest, and open the sum. It is the product under the mask
u − op(r, s), which is uniform and which the dealer knows. So beaver.py's truncation applies as it stands. The parties
send what they did before, and the dealer answers one request where it answered two.
"""

from torch import Tensor

from mylib.protocols.additive.beaver import Product, shifted_mask_and_top_bit
from mylib.protocols.additive.dealer import recipe
from mylib.protocols.shares import Shares
from mylib.protocols.truncation import truncated


@recipe()
def difference(u: Tensor, dealers_term: Tensor) -> Tensor:
    return u - dealers_term


def truncate_product(product: Product, shift: int) -> Shares:
    protocol, supplies = product.protocol, product.protocol.supplies
    u = supplies.new_mask(product.shape)
    collect = supplies.order(shifted_mask_and_top_bit(difference(u, product.dealers_term()), shift, 1))
    (c,) = protocol.open("truncate", [list(map(Tensor.add_, product.own_terms(), supplies.shares_of(u)))])
    dealt = dict(zip(protocol.held, collect((2, *product.shape)), strict=True))
    return Shares(truncated(c, dealt, shift).values())
