"""The dealer, and the parties' side of dealing (lecture 08).

The dealer gives each party a key, once. From then on a party draws its share of any mask from that key, and the dealer,
who knows all the keys, can draw the whole mask. When the parties need shares of some function of their masks, they draw
those from their keys too, and the dealer sends the last party the one share that makes the sum come out right.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mylib.net import Network, Request
from mylib.ring.generator import Generator


class Mask(NamedTuple):
    """Names a random tensor that only the dealer can put together: a view of one stream of the parties' keys."""

    stream: int
    binary: bool  # whether its shares are joined by XOR
    words: int  # how much of the stream is drawn
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    negated: int | None = None  # a party whose share the dealer subtracts: see one_product.py
    only: int | None = None  # a party whose share the dealer takes alone: see one_bit.py

    def view_of(self, words: Tensor) -> Tensor:
        return words.as_strided(self.shape, self.strides, words.storage_offset() + self.offset)


class Recipe(NamedTuple):
    """A function of masks and integers that the dealer will share."""

    name: str
    function: Callable[..., Tensor]
    binary: bool


_RECIPES: dict[str, Recipe] = {}


def recipe(binary: bool = False) -> Callable[[Callable[..., Tensor]], Recipe]:
    """Teaches the dealer a function. Requests name it: no code is ever sent."""

    def register(function: Callable[..., Tensor]) -> Recipe:
        _RECIPES[function.__name__] = Recipe(function.__name__, function, binary)
        return _RECIPES[function.__name__]

    return register


class Dealer:
    """Answers requests. All that it ever receives is names, shapes and stream numbers."""

    def __init__(self, parties: int, seed: int | None, device: torch.device) -> None:
        source = Generator.for_role("dealer", seed)
        self._generators = [Generator(source.draw([2]), device) for _ in range(parties)]
        self._device, self._groups = device, dict[Any, "Dealer"]()

    def __call__(self, party: int, request: Request) -> Tensor:
        if request[0] == "key":
            return self._generators[party].key
        if request[0] == "group":  # the parties' workers run sessions of their own, which need keys of their own
            _, group, request = request
            if group not in self._groups:
                self._groups[group] = Dealer(len(self._generators), None, self._device)
            return self._groups[group](party, request)
        name, stream, masks, settings = request
        _, function, binary = _RECIPES[name]
        value = function(*(self._whole(Mask(*mask)) for mask in masks), *settings)
        # Between two parties, a value may have narrower integers. Several then travel in one word.
        others = self._join(self._generators[:-1], stream, value.view(torch.int64).shape, binary).view(value.dtype)
        return (torch.bitwise_xor if binary else torch.sub)(value, others, out=others).view(torch.int64)

    def _whole(self, mask: Mask) -> Tensor:
        if mask.negated is None:
            generators = self._generators if mask.only is None else [self._generators[mask.only]]
            return mask.view_of(self._join(generators, mask.stream, [mask.words], mask.binary))
        shares = [generator.stream(mask.stream, [mask.words]) for generator in self._generators]
        return mask.view_of(shares[1 - mask.negated].sub_(shares[mask.negated]))

    @staticmethod
    def _join(generators: list[Generator], stream: int, shape: Sequence[int], binary: bool) -> Tensor:
        shares = (generator.stream(stream, shape) for generator in generators)
        return functools.reduce(Tensor.bitwise_xor_ if binary else Tensor.add_, shares)


class Supplies:
    """The local parties' side. All parties count streams alike, so a stream's number means the same to each."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self._network = network
        self._generators = {party: Generator(network.ask_dealer(party, ("key",))(), device) for party in network.local}
        self._streams_used = 0

    def new_mask(self, shape: Sequence[int], binary: bool = False) -> Mask:
        strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
        return Mask(self._new_stream(), binary, math.prod(shape), tuple(shape), strides)

    def shares_of(self, mask: Mask) -> list[Tensor]:
        """Each local party's share of a mask."""
        return [mask.view_of(generator.stream(mask.stream, [mask.words])) for generator in self._generators.values()]

    def order(self, recipe: Recipe, masks: list[Mask], *settings: Any) -> Callable[[Sequence[int]], list[Tensor]]:
        """Asks for shares of recipe(*masks, *settings). Call the result with their shape, once they are needed."""
        stream, last = self._new_stream(), self._network.parties - 1
        if last in self._generators:
            correction = self._network.ask_dealer(last, (recipe.name, stream, tuple(masks), settings))
        return lambda shape: [
            correction() if party == last else generator.stream(stream, shape)
            for party, generator in self._generators.items()
        ]

    def _new_stream(self) -> int:
        self._streams_used += 1
        return self._streams_used
