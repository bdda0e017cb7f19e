"""Products, truncation and selection on replicated shares (lecture 14).

After Mohassel and Rindal, "ABY3: A Mixed Protocol Framework for Machine Learning" (CCS 2018). docs/protocols.md says
where this departs from the paper. Costs are those of the party that sends the most.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mylib.net import Network
from mylib.protocols.aby3 import comparison, fast_comparison
from mylib.protocols.aby3.operation import HELPER, HELPER_KEYS, SUM, ByParty, ByShare, Operation, after, before
from mylib.protocols.interface import TRIALS, Protocol
from mylib.protocols.shares import Shares
from mylib.protocols.truncation import to_deal, truncated
from mylib.ring.bits import word_count
from mylib.ring.generator import Generator
from mylib.ring.products import MUL, Bilinear
from mylib.ring.waves import summed_waves, waves_to_deal


class Variants(NamedTuple):
    """The steps that have both a textbook version and a shortcut. All parties must choose alike."""

    comparison: Callable[[Operation, ByShare, Tensor], ByShare]
    has_series: bool = False  # Fourier series, in place of polynomials


TEXTBOOK, FASTEST = Variants(comparison.is_below), Variants(fast_comparison.is_below, has_series=True)


class ABY3(Protocol):
    """Party i holds shares i and i + 1 of three. Secure while no two parties collude: any two know everything."""

    name = "aby3"
    party_counts = range(3, 4)
    variants = FASTEST

    def __init__(self, network: Network, seed: int | None, device: torch.device) -> None:
        """1 round and 16 B: party i makes key i, and gives it to the other holder of share i."""
        super().__init__(network, seed, device)
        keys = {party: self.private[party].draw([2]) for party in network.local}
        inbox = network.exchange("agree on keys", {(party, before(party)): [key] for party, key in keys.items()})
        keys |= {sender: key for (sender, _), (key,) in inbox.items()}
        self._keys = {number: Generator(key, device) for number, key in keys.items()}
        self._operations = itertools.count()

    def shares_held_by(self, parties: list[int]) -> list[int]:
        return sorted({*parties, *map(after, parties)})

    def share(self, value: Tensor | None, owner: int) -> Shares:
        """1 round and 16 B per element. The owner's two shares come from its keys, and the others get what is left."""
        operation = self._begin("share")
        own, last = [owner, after(owner)], before(owner)
        if value is not None:
            shares = operation.draw(value.shape, own)
            shares[last] = value - shares[owner] - shares[after(owner)]
            for party in (after(owner), before(owner)):
                operation.send(owner, party, shares[last])  # each lacks one of the owner's keys
        operation.exchange()
        if value is None:  # only the message tells the shape
            rest = operation.receive(owner, self.network.local[0])
            shares = operation.draw(rest.shape, own) | {last: rest}
        return self._as_shares(shares)

    def reveal(self, x: Shares, to: int | None) -> Tensor | None:
        """1 round and 8 B per element. A party gets the share that it lacks, which the value determines anyway."""
        shares, local = dict(self.numbered(x)), self.network.local
        receivers = range(3) if to is None else [to]
        outbox = {(after(party), party): [shares[before(party)]] for party in receivers if after(party) in local}
        inbox = self.network.exchange("reveal" if to is None else f"reveal to party {to}", outbox)
        me = local[0] if to is None else to
        return shares[me] + shares[after(me)] + inbox[after(me), me][0] if me in local else None

    def bilinear(self, op: Bilinear, x: Shares, y: Shares, shift: int) -> Shares:
        """1 round and 8 B per element of the output; with truncation, 2 rounds and 16 B.

        op(x, y) is the sum of the nine op(xᵢ, yⱼ), and each party can compute three of them.
        """
        parts, operation = self._own_terms(op, x, y), self._begin(op.name)
        return self._as_shares(_truncate(operation, parts, shift) if shift else operation.reshare(parts, SUM))

    def multiply_add(self, pairs: Sequence[tuple[Shares, Shares]], addend: Shares, shift: int) -> Shares:
        """It costs what one product does, since each party adds up its terms before it sends any."""
        terms, addends = [self._own_terms(MUL, x, y) for x, y in pairs], dict(self.numbered(addend))
        parts = {i: sum((own[i] for own in terms), addends[i]) for i in self.network.local}
        return self._as_shares(_truncate(self._begin(MUL.name), parts, shift))

    def _own_terms(self, op: Bilinear, x: Shares, y: Shares) -> ByParty:
        xs, ys = dict(self.numbered(x)), dict(self.numbered(y))
        return {i: op.of_two(xs[i], ys[i] + ys[after(i)], xs[after(i)], ys[i]) for i in self.network.local}

    def truncate(self, x: Shares, shift: int, factor: int = 1) -> Shares:
        """2 rounds and 16 B per element. It cannot fail."""
        parts = {share: part for share, part in self.numbered(x) if share in self.network.local}
        return self._as_shares(_truncate(self._begin("truncate"), parts, shift, factor))

    @property
    def has_series(self) -> bool:  # type: ignore[override]
        return self.variants.has_series

    def series(self, x: Shares, frequency: int, amplitudes: Tensor) -> Shares:
        """2 rounds, and 16 B per element and harmonic. The pair knows c = x₁, and the helper knows r = −x₀ − x₂."""
        operation, (_, curves, count), elements = self._begin("series"), amplitudes.shape, x.shape.numel()
        angles = {share: part.flatten() * frequency for share, part in self.numbered(x)}
        waves = waves_to_deal(-angles[0] - angles[2], count) if operation.plays_helper else None
        collect_waves = operation.deal(waves, (2, count, elements), SUM)
        operation.exchange()
        sums = {party: summed_waves(angles[1], own, amplitudes) for party, own in collect_waves().items()}
        collect = operation.swap(sums, operation.draw((curves, elements), HELPER_KEYS), SUM)
        operation.exchange()
        return self._as_shares(collect()).map(lambda part: part.view(curves, *x.shape))

    def sign(self, x: Shares, thresholds: Tensor) -> Shares:
        """7 rounds, and 27.75 B per element for one threshold; for more, 23.75 B each. See fast_comparison.py.

        The bits come out as numbers already, so that a second selection with them, in backward, is one round too.
        """
        flat = {share: part.flatten() for share, part in self.numbered(x)}
        below = self.variants.comparison(self._begin("compare"), flat, thresholds)
        return Shares(below[share].view(len(thresholds), *x.shape) for share in self.held)

    def any_below(self, x: Shares, thresholds: Tensor) -> Shares:
        """7 rounds, and 7 B per element for two thresholds."""
        flat = {share: part.flatten() for share, part in self.numbered(x)}
        halves = self.coins.draw((TRIALS, len(thresholds) * word_count(x.shape.numel())))
        return self._as_shares(fast_comparison.any_below(self._begin("compare"), flat, thresholds, halves))

    def select(self, bit: Shares, x: Shares) -> Shares:
        """1 round and 8 B per element."""
        return self.bilinear(MUL, bit, x, 0)

    def to_number(self, bit: Shares) -> Shares:
        """No message. It is a copy, so that writing to it leaves the bits alone."""
        return bit.map(torch.clone)

    def _begin(self, name: str) -> Operation:
        return Operation(name, self.network, self._keys, self.private, next(self._operations))

    def _as_shares(self, shares: ByShare) -> Shares:
        return Shares(shares[number] for number in self.held)


def _truncate(operation: Operation, parts: ByParty, shift: int, factor: int = 1) -> ByShare:
    """From one part a party of z, to replicated shares of z · factor / 2^shift. 2 rounds, and 16 B per element.

    This is truncation.py between the pair, with the helper as their dealer. The pair's first swap gives them
    c = z₀ + z₁ − α − β, where α and β come from the helper's keys. So c = z + r, and the helper knows r = −α − β − z₂
    soon enough to deal in the same round. It never sees c, and each of the pair lacks α or β, so r is uniform to them.
    """
    shape = next(iter(parts.values())).shape
    masks = operation.draw(shape, HELPER_KEYS)
    collect_c = operation.swap(parts, masks, SUM)
    r = (masks[0] + masks[2]).add_(parts[HELPER]).neg_() if operation.plays_helper else None
    collect_dealt = operation.deal(None if r is None else to_deal(r, shift, factor), (2, *shape), SUM)
    operation.exchange()

    results = truncated(collect_c()[1], collect_dealt(), shift, factor) if operation.pair else {}
    collect = operation.swap(results, operation.draw(shape, HELPER_KEYS), SUM)
    operation.exchange()
    return collect()
