"""What a protocol must provide. Everything else on shares is written once, on top of this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from mylib.net import Network, Request
from mylib.protocols.shares import Shares
from mylib.ring.generator import Generator
from mylib.ring.products import MUL, Bilinear

Bit = Any  # secret bits, in whatever form suits the protocol. Only `select` and `to_number` look inside.

ROUGH_BITS, ROUGH_ERROR = 16, 2**52  # the top bits that `any_below` must look at, and how far off that may put it
TRIALS = 24  # of a test that finds a fault half of the time


class Protocol(ABC):
    """Computes on secrets in the ring of integers modulo 2^64, securely against semi-honest parties.

    The same code serves one real party, and a notebook that plays them all: it loops over `network.local`.
    """

    name: ClassVar[str]
    party_counts: ClassVar[range]  # the first is the default
    has_series = False  # whether `series` is there to be used
    pairs_at_once = 2**13  # how many more comparisons a maximum may make, if that saves rounds

    def __init__(self, network: Network, seed: int | None, device: torch.device) -> None:
        self.network, self.device = network, device
        self.held = self.shares_held_by(network.local)  # which share each of `Shares.parts` is
        self.private = {party: Generator.for_role(f"party {party}", seed, device) for party in network.local}
        self.coins = Generator.for_role("coins", 0, device)  # public: they only choose what a range check looks at

    @classmethod
    def make_dealer(
        cls, parties: int, seed: int | None, device: torch.device
    ) -> Callable[[int, Request], Tensor] | None:
        """The function that answers `Network.ask_dealer`, if this protocol needs a dealer."""
        return None

    def shares_held_by(self, parties: list[int]) -> list[int]:
        return parties

    def add_public(self, x: Shares, value: Tensor) -> Shares:
        """x + value. Only share 0 takes it, or it would count once for each share."""
        shape = torch.broadcast_tensors(x.parts[0], value)[0].shape
        return Shares(part + value if share == 0 else part.expand(shape) for share, part in self.numbered(x))

    def constant(self, value: Tensor) -> Shares:
        """A public value in the form of shares."""
        return Shares(value.clone() if share == 0 else torch.zeros_like(value) for share in self.held)

    def numbered(self, x: Shares) -> list[tuple[int, Tensor]]:
        return list(zip(self.held, x.parts, strict=True))

    def any_below(self, x: Shares, thresholds: Tensor) -> Shares:
        """Shares of zeros and ones, with a 1 among them if `sign` would give any.

        A protocol can do this more cheaply: it may misjudge x − t by ROUGH_ERROR, and miss once in 2^TRIALS times.
        """
        return self.to_number(self.sign(x, thresholds))

    def quick_sign(self, x: Shares, thresholds: Tensor) -> Bit:
        """`sign`, for a step in a long chain, such as a softmax. A protocol may spend bytes here to save rounds."""
        return self.sign(x, thresholds)

    def multiply_add(self, pairs: Sequence[tuple[Shares, Shares]], addend: Shares, shift: int) -> Shares:
        """addend + Σ x · y, truncated once. Only the total has to fit. The products have one shape, the result's."""
        products = [self.bilinear(MUL, x, y, 0) for x, y in pairs]
        return self.truncate(addend.map(lambda first, *others: sum(others, first), *products), shift)

    def series(self, x: Shares, frequency: int, amplitudes: Tensor) -> Shares:
        """(S, *x.shape): S Fourier series of the angle x · frequency, as in ring/waves.py. It is optional."""
        raise NotImplementedError

    @abstractmethod
    def share(self, value: Tensor | None, owner: int) -> Shares:
        """Splits the owner's value. A process that does not play the owner passes None."""

    @abstractmethod
    def reveal(self, x: Shares, to: int | None) -> Tensor | None:
        """The value of x, for party `to` or for all. A process that may not learn it gets None."""

    @abstractmethod
    def bilinear(self, op: Bilinear, x: Shares, y: Shares, shift: int) -> Shares:
        """op(x, y), truncated by `shift` bits unless `shift` is 0."""

    @abstractmethod
    def truncate(self, x: Shares, shift: int, factor: int = 1) -> Shares:
        """x · factor / 2^shift for |x| < 2^62 and 0 < factor < 2^shift ≤ 2^62, rounded at random, without bias."""

    @abstractmethod
    def sign(self, x: Shares, thresholds: Tensor) -> Bit:
        """Whether x < t for each of the public thresholds (T,), as bits (T, *x.shape): the sign of x − t."""

    @abstractmethod
    def select(self, bit: Bit, x: Shares) -> Shares:
        """x where the bit is 1, and 0 elsewhere. x has the shape of the bits."""

    @abstractmethod
    def to_number(self, bit: Bit) -> Shares:
        """The bits as shares of the integers 0 and 1."""
