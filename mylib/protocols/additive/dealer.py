"""The dealer, and the parties' side of dealing (lecture 08).

The dealer gives each party a key, once. From then on a party draws its share of any mask from that key, and the dealer,
who knows all the keys, can draw the whole mask. When the parties need shares of some function of their masks, they draw
those from their keys too, and the dealer sends the last party the one share that makes the sum come out right.

No request depends on a secret, and the dealer's answers, keys included, are all that the parties get from it. So the
answers can be made ahead: whatever gives the same answer to the same request can take the dealer's place.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mylib.net import Network, Request
from mylib.protocols.shares import standard_strides
from mylib.ring.generator import Generator

_PIECE = 1 << 18  # words
_WORDS_KEPT = 1 << 21  # of the latest masks. A tensor's mask tends to serve several requests in a row.


class Mask(NamedTuple):
    """Names a random tensor that only the dealer can put together: a view of one stream of the parties' keys."""

    stream: int
    binary: bool  # whether its shares are joined by XOR
    words: int  # how much of the stream is drawn
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def whole(stream: int, shape: Sequence[int], binary: bool = False) -> "Mask":
        return Mask(stream, binary, math.prod(shape), tuple(shape), standard_strides(tuple(shape)))

    def view_of(self, words: Tensor) -> Tensor:
        return words.as_strided(self.shape, self.strides, words.storage_offset() + self.offset)


class Formula(NamedTuple):
    """Names a tensor that the dealer can work out: a recipe, applied to masks or other formulas, and to integers."""

    recipe: str
    inputs: tuple[Any, ...]
    settings: tuple[Any, ...]


class Recipe(NamedTuple):
    """A function that the dealer knows. A party that calls it gets a Formula to order, since it lacks the masks."""

    function: Callable[..., Tensor]
    binary: bool  # whether the shares of its result are joined by XOR
    by_party: bool  # whether it takes each mask as the list of the parties' shares

    def __call__(self, *arguments: Any) -> Formula:
        inputs = tuple(item for item in arguments if isinstance(item, Mask | Formula))  # they come first
        return Formula(self.function.__name__, inputs, arguments[len(inputs) :])


_RECIPES: dict[str, Recipe] = {}


def recipe(binary: bool = False, by_party: bool = False) -> Callable[[Callable[..., Tensor]], Recipe]:
    """Teaches the dealer a function. Requests name it: no code is ever sent. It must not write to a mask."""

    def register(function: Callable[..., Tensor]) -> Recipe:
        _RECIPES[function.__name__] = Recipe(function, binary, by_party)
        return _RECIPES[function.__name__]

    return register


class Dealer:
    """Answers requests. All that it ever receives is names, shapes and stream numbers."""

    def __init__(self, parties: int, seed: int | None, device: torch.device) -> None:
        source = Generator.for_role("dealer", seed)
        self._generators = [Generator(source.draw([2]), device) for _ in range(parties)]
        self._device, self._groups, self._latest = device, dict[Any, "Dealer"](), dict[Any, Tensor]()

    def __call__(self, party: int, request: Request) -> Tensor:
        if request[0] == "key":
            return self._generators[party].key
        if request[0] == "group":  # the parties' workers run sessions of their own, which need keys of their own
            _, group, request = request
            if group not in self._groups:
                self._groups[group] = Dealer(len(self._generators), None, self._device)
            return self._groups[group](party, request)
        name, stream, inputs, settings = request
        value, binary = self._work_out(Formula(name, inputs, settings)), _RECIPES[name].binary
        # Between two parties, a value may have narrower integers. Several then travel in one word.
        drawn = (generator.stream(stream, value.view(torch.int64).shape) for generator in self._generators[:-1])
        others = _join(drawn, binary).view(value.dtype)
        return (torch.bitwise_xor if binary else torch.sub)(value, others, out=others).view(torch.int64)

    def _work_out(self, formula: Formula) -> Tensor:
        function, _, by_party = _RECIPES[formula.recipe]
        inputs = [  # they arrive as plain tuples, and a formula's starts with a name
            self._work_out(Formula(*item)) if isinstance(item[0], str) else self._draw(Mask(*item), by_party)
            for item in formula.inputs
        ]
        return function(*inputs, *formula.settings)

    def _draw(self, mask: Mask, by_party: bool) -> Tensor | list[Tensor]:
        if by_party:
            return [mask.view_of(generator.stream(mask.stream, [mask.words])) for generator in self._generators]
        name = mask[:3]  # the same for all its views
        whole = self._latest[name] = self._latest.pop(name) if name in self._latest else self._put_together(mask)
        while len(self._latest) > 8 or sum(map(len, self._latest.values())) > _WORDS_KEPT:
            del self._latest[next(iter(self._latest))]
        return mask.view_of(whole)

    def _put_together(self, mask: Mask) -> Tensor:
        whole = self._generators[0].stream(mask.stream, [mask.words])
        for start in range(0, mask.words, _PIECE):  # so that a large mask is in memory only once
            piece = whole[start : start + _PIECE]
            others = (generator.stream(mask.stream, piece.shape, start // 2) for generator in self._generators[1:])
            _join([piece, *others], mask.binary)
        return whole


def _join(shares: Iterable[Tensor], binary: bool) -> Tensor:
    return functools.reduce(Tensor.bitwise_xor_ if binary else Tensor.add_, shares)


class Supplies:
    """The local parties' side. All parties count streams alike, so a stream's number means the same to each."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self._network = network
        self._generators = {party: Generator(network.ask_dealer(party, ("key",))(), device) for party in network.local}
        self._streams_used = 0

    def new_stream(self) -> int:
        self._streams_used += 1
        return self._streams_used

    def new_mask(self, shape: Sequence[int], binary: bool = False) -> Mask:
        return Mask.whole(self.new_stream(), shape, binary)

    def shares_of(self, mask: Mask) -> list[Tensor]:
        """Each local party's share of a mask."""
        return [mask.view_of(generator.stream(mask.stream, [mask.words])) for generator in self._generators.values()]

    def order(self, formula: Formula) -> Callable[[Sequence[int]], list[Tensor]]:
        """Asks for fresh shares of a formula's value. Call the result with their shape, once they are needed."""
        stream, last = self.new_stream(), self._network.parties - 1
        request = formula.recipe, stream, formula.inputs, formula.settings
        if last in self._generators:
            correction = self._network.ask_dealer(last, request)
        else:
            overhear = self._network.overhear_dealer(last, request)

        def collect(shape: Sequence[int]) -> list[Tensor]:
            if last not in self._generators:
                overhear(shape)
            return [
                correction() if party == last else generator.stream(stream, shape)
                for party, generator in self._generators.items()
            ]

        return collect
