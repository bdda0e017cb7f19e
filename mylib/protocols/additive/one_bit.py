"""A shortcut for a large truncation between two parties: each sends a masked bit, where beaver.py opens a word.

Two shares are already a masked value and its mask. Party 0 holds c = x₀ + 2^62 and party 1 holds r = −x₁, so that
c = x + 2^62 + r, as in protocols/truncation.py. Each shifts its own. What remains is whether c wrapped, and that is a·b
for party 0's bit a = 1 − c₆₃ and party 1's bit b = r₆₃.

They swap a' = a XOR α and b' = b XOR β, where the dealer knows the random α and β and has shared α·β. Then

    a·b = a·b' + a'·(b − b') ± α·β, with the plus where a' = b'.

Party 0 knows the first term, and party 1 the second.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mylib.protocols.additive.beaver import Product
from mylib.protocols.additive.dealer import recipe
from mylib.protocols.additive.masking import WithDealer
from mylib.protocols.shares import Shares
from mylib.ring.bits import word_count
from mylib.ring.fixed_point import USABLE_BITS, times_fraction, wrapped
from mylib.ring.twins import Kernel

PAYS_FROM = 2**14  # elements; with fewer, the extra steps cost more than the bytes that they save


def truncate(protocol: WithDealer, x: Shares, shift: int, factor: int) -> Shares:
    """1 round and one bit per element.

    It leaves no opening to use again. So the storage keeps the last result, in `Storage.truncated`, until it is written
    to. Otherwise a layer whose two backward products truncate one gradient would take a round more on a larger batch.
    """
    x = x.compact()
    kept = x.storage.truncated
    if kept is None or kept[:2] != (shift, factor):
        truncation = Truncation(protocol, x.base[0].numel(), shift, factor)
        dither = protocol.dither.draw(x.base[0].shape)  # shares need not be uniform: a constant's are not
        parts = zip(protocol.held, x.base, strict=True)
        whole = truncation([part + dither if party == 0 else part - dither for party, part in parts])
        kept = x.storage.truncated = shift, factor, whole
    return kept[2].map(lambda part: part.as_strided(*x.layout).clone())


def truncate_product(product: Product, shift: int) -> Shares:
    """2 rounds. Both orders go to the dealer before the first, and the dealer's term makes the shares uniform."""
    collect = product.protocol.supplies.order(product.dealers_term())
    truncation = Truncation(product.protocol, product.shape.numel(), shift)
    return truncation(list(map(Tensor.add_, product.own_terms(), collect(product.shape))))


def _lane(shift: int) -> torch.dtype:
    """a·b is multiplied by 2^(64 − shift), so only the low `shift` bits of its shares count."""
    return torch.int16 if shift <= 16 else torch.int32 if shift <= 32 else torch.int64


@recipe(by_party=True)
def product_of_bits(masks: list[Tensor], shift: int) -> Tensor:
    alpha, beta = masks
    return in_order(alpha & beta, _lane(shift))


@Kernel
def in_order(words: Tensor, dtype: torch.dtype) -> Tensor:
    """(64 · len(words),): the bits of the first word from the lowest up, then those of the next."""
    return (words[:, None] >> torch.arange(64, device=words.device)).bitwise_and_(1).flatten().to(dtype)


def _own_number_and_bit(part: Tensor, party: int) -> tuple[Tensor, Tensor]:
    """c and a for party 0, or r and b for party 1."""
    number = part + (1 << USABLE_BITS) if party == 0 else -part
    return number, (number >= 0 if party == 0 else number < 0).long()


@Kernel
def masked_bits(part: Tensor, mask: Tensor, party: int) -> Tensor:
    """a' or b', 64 to a word, from a party's flat share."""
    bits = F.pad(_own_number_and_bit(part, party)[1], (0, -len(part) % 64)).view(-1, 64)
    return (bits << torch.arange(64, device=part.device)).sum(1) ^ mask


@Kernel
def shifted_share(
    part: Tensor, a_words: Tensor, b_words: Tensor, dealt: Tensor, party: int, shift: int, factor: int
) -> Tensor:
    """A party's share of the result, from its flat share of x, both messages, and its share of α·β."""
    number, bit = _own_number_and_bit(part, party)
    a_masked, b_masked = (in_order(words, torch.int64)[: len(part)] for words in (a_words, b_words))
    own_term = bit * b_masked if party == 0 else a_masked * (bit - b_masked)
    wrap = own_term + torch.rsub(a_masked ^ b_masked, 1, alpha=2) * dealt[: len(part)]
    shifted = times_fraction(number, factor, shift)
    share = shifted - (factor << (USABLE_BITS - shift)) if party == 0 else -shifted
    return share.add_(wrap, alpha=wrapped(factor << (64 - shift)))


class Truncation:
    """One truncation of so many elements. Making it places the order with the dealer."""

    def __init__(self, protocol: WithDealer, elements: int, shift: int, factor: int = 1) -> None:
        self.protocol, self.supplies, self.shift, self.factor = protocol, protocol.supplies, shift, factor
        self.masks = self.supplies.new_mask([word_count(elements)], binary=True)  # party 0's share is α, and 1's is β
        self.collect = self.supplies.order(product_of_bits(self.masks, shift))

    def __call__(self, parts: list[Tensor]) -> Shares:
        """From the local parties' shares of x, in 1 round. They decide the rounding, so they must be uniform."""
        held, lane, flat = self.protocol.held, _lane(self.shift), [part.flatten() for part in parts]
        masks = self.supplies.shares_of(self.masks)
        outbox = {(p, 1 - p): [masked_bits(part, mask, p)] for p, part, mask in zip(held, flat, masks, strict=True)}
        mail = outbox | self.protocol.network.exchange("truncate", outbox)
        (a_words,), (b_words,) = mail[0, 1], mail[1, 0]
        dealt = self.collect([self.masks.words * 8 * lane.itemsize])
        return Shares(
            shifted_share(part, a_words, b_words, own.view(lane), p, self.shift, self.factor).view(parts[0].shape)
            for p, part, own in zip(held, flat, dealt, strict=True)
        )
