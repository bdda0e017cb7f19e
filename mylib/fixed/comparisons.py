"""Comparing, selecting, and what is built from the two (lecture 10)."""

import math
from typing import Any

import torch
from torch import Tensor

from mylib.errors import RangeError
from mylib.fixed import tails
from mylib.fixed.arithmetic import add, align, as_real, subtract
from mylib.fixed.number import Condition, Fixed, cat, stack
from mylib.fixed.precision import TAIL_BITS
from mylib.fixed.public import Operand, as_tensor, encode_public, is_real, simplify
from mylib.fixed.range_check import require_domain
from mylib.ring.fixed_point import USABLE_BITS, encode

_HUGE = 2.0**USABLE_BITS - 1024  # beyond every encoded value that float64 can tell apart from 2^62
_SHORT_ROW = 256  # a longer one-hot row is made from two short ones, in twice the rounds


def less(x: Operand, y: Operand, or_equal: bool = False, negate: bool = False) -> Fixed:
    """x < y, or x ≤ y; or with `negate` the opposite."""
    if not isinstance(x, Fixed):
        return less(y, x, not or_equal, not negate)
    y = simplify(y)
    if tails.tail_of(x) is not None and isinstance(y, int | float) and abs(y) < 2.0 ** (TAIL_BITS - x.bits):
        x, y = tails.with_same_sign(subtract(x, y)), 0
    difference, low, high = _bounds(x, y)
    result = Condition.is_below(difference, high if or_equal else low)
    return result.logical_not() if negate else result


def equal(x: Operand, y: Operand) -> Fixed:
    if not isinstance(x, Fixed):
        return equal(y, x)
    difference, low, high = _bounds(x, y)
    below = difference.below([low, high])
    return below[1] - below[0]


def _bounds(x: Fixed, y: Operand) -> tuple[Fixed, int, int]:
    """A secret d and encoded bounds such that x < y exactly if d < low, and x ≤ y exactly if d < high."""
    y = simplify(y)
    if isinstance(y, Fixed):
        x, y = align([x, y])
        return x - y, 0, 1
    if as_tensor(y, x.context).isnan().any():
        raise RangeError("a secret cannot be compared with NaN. Replace it first, with torch.nan_to_num.")
    if isinstance(y, Tensor):
        x = as_real(x) if is_real(y) else x
        return x.plus_encoded(-encode((y.double() * 2.0**x.bits).clamp(-_HUGE, _HUGE), 0)), 0, 1
    target = min(max(y * 2**x.bits, -_HUGE), _HUGE)
    if x.bits and round(target) != 0:  # as `share` would round it, so that a shared 0.1 equals 0.1
        target = round(target)
    return x, math.ceil(target), math.floor(target) + 1


def where(condition: Fixed | Tensor, a: Operand, b: Operand) -> Fixed:
    """a where the condition holds, and b elsewhere."""
    if not isinstance(condition, Fixed):
        first, second = align([a, b])
        return first.map(lambda x, y: torch.where(condition, x, y), second)
    if not isinstance(a, Fixed):
        if isinstance(b, Fixed):
            return where(condition.logical_not(), b, a)
        bits = condition.context.frac_bits if is_real(a) or is_real(b) else 0  # both are public, so this is free
        a, b = (encode_public(value, condition.context, bits) for value in (a, b))
        return condition.times_integer(a - b).plus_encoded(b).relabel(bits)
    b = simplify(b)
    if isinstance(b, int | float) and b == 0:  # as in ReLU
        return tails.wordwise(condition.select, a)
    return add(b, tails.wordwise(condition.select, subtract(a, b)))


def relu(x: Fixed) -> Fixed:
    return less(0, x).select(x)


def absolute(x: Fixed) -> Fixed:
    return x - less(x, 0).select(x).times_integer(2)


def match(left: Fixed, right: Fixed) -> tuple[Fixed, Fixed]:
    """The larger, and whether that is the right one. The gap is opened to compare it, so selecting it is free."""
    left, right = align([left, right])
    gap = right - left
    right_won = _is_ahead(gap)
    return right - right_won.logical_not().select(gap), right_won


def _is_ahead(gap: Fixed) -> Fixed:
    """gap > 0. Matches follow each other, so their rounds add up."""
    return Condition.is_below(gap, 1, quick=True).logical_not()


def maximum(x: Operand, y: Operand) -> Fixed:
    return match(x, y)[0] if isinstance(x, Fixed) and isinstance(y, Fixed) else where(less(x, y), y, x)


def minimum(x: Operand, y: Operand) -> Fixed:
    return -match(-x, -y)[0] if isinstance(x, Fixed) and isinstance(y, Fixed) else where(less(y, x), y, x)


def clamp(x: Operand, low: Operand | None, high: Operand | None) -> Operand:
    if _can_bind(low, -1, x):
        x = maximum(x, low)  # type: ignore[arg-type]
    return minimum(x, high) if _can_bind(high, 1, x) else x  # type: ignore[arg-type]


def _can_bind(bound: Any, side: int, x: Operand) -> bool:
    """A number beyond the range, such as max=inf, is no bound at all."""
    bound, bits = simplify(bound), x.bits if isinstance(x, Fixed) else 0
    return bound is not None and not (isinstance(bound, float) and side * bound >= 2.0 ** (USABLE_BITS - bits))


def floor(x: Fixed) -> Fixed:
    """As an integer. A truncation rounds either way, and a comparison tells which."""
    if x.bits == 0:
        return x
    rounded = x.with_bits(0)
    return rounded - less(x - rounded.with_bits(x.bits), 0)


def tournament(players: Fixed, with_index: bool = False) -> tuple[Fixed, Fixed | None]:
    """The largest along the first dimension, and where it is. The first of equals wins, as in torch."""
    count = players.shape[0]
    if count == 0:
        raise IndexError("An empty dimension has no largest or smallest element.")
    players = players[None]  # the index, if wanted, travels beside the value
    if with_index:
        index = torch.arange(count).reshape(-1, *[1] * (len(players.shape) - 2)).expand(players.shape[1:])
        players = stack([players[0], Fixed.constant(players.context, index, 0)])
    most_pairs = players.context.protocol.pairs_at_once
    most_pairs = most_pairs and max(most_pairs, players.shape[1:].numel() // 2)  # those of a first knockout
    while (count := players.shape[1]) > 1:
        sizes = [size for size in (min(count, 32), 16, 8, 4) if 2 < size <= count]
        sizes = [size for size in sizes if players.shape[1:].numel() * (size - 1) // 2 <= most_pairs]
        players = _all_play_all(players, sizes[0]) if sizes else _knockout(players)
    return players[0, 0], players[1, 0].relabel(0) if with_index else None


def _knockout(players: Fixed) -> Fixed:
    """The winners of each two neighbours among the players (rows, count, ...), whose first row has their values."""
    paired = players.shape[1] // 2 * 2
    left, right = players[:, 0:paired:2], players[:, 1:paired:2]
    gaps = [right[row] - left[row] for row in range(players.shape[0])]
    right_wins = _is_ahead(gaps[0])
    winners = left + stack([right_wins.select(gap) for gap in gaps])
    return winners.map(lambda won, bye: torch.cat([won, bye], 1), players[:, paired:])


def _all_play_all(players: Fixed, size: int) -> Fixed:
    """The same for groups of `size`. It takes one batch of comparisons and log₂ size products, however many matches."""
    rows, count, device = *players.shape[:2], players.context.device
    seats = torch.arange(-(-count // size) * size, device=device).clamp(max=count - 1)  # a copy loses to the original
    players = players.map(lambda part: part[:, seats.view(-1, size).T])  # (rows, size, groups, ...)
    early, late = torch.triu_indices(size, size, 1, device=device)
    late_wins = _is_ahead(players.map(lambda part: part[0, late] - part[0, early]))
    by_player = torch.cat([late, early]).argsort(stable=True).view(size, size - 1).T
    wins = cat([late_wins, -late_wins + 1]).map(lambda part: part[by_player])  # (size − 1, size, groups, ...)
    while matches := wins.shape[0]:  # each player times all its wins, two factors at a time. Only a winner is left.
        half = (matches + 1) // 2
        products = cat([*[wins[:1]] * rows, wins[1:half]]).select(cat([players, wins[half : 2 * half - 1]]))
        players, wins = products[:rows], cat([products[rows:].relabel(0), wins[2 * half - 1 :]])
    return players.map(lambda part: part.sum(1))


def one_hot(index: Fixed, size: int) -> Fixed:
    """(*index.shape, size): a secret index cannot pick an element, but these zeros and ones can multiply them all."""
    if index.bits:
        raise TypeError("An index must be an integer tensor. Share it as one, or convert it with .long().")
    problem, remedy = f"an index must lie between 0 and {size - 1}", "Check the labels or token numbers."
    require_domain(lambda value: (value >= 0) & (value < size), index, problem=problem, remedy=remedy)
    if size <= _SHORT_ROW:
        return _in_steps(index, 1, size)
    # index = base · high + low. The outer product of those digits' rows takes 2√size comparisons, instead of size.
    base = math.isqrt(size)
    count = math.ceil(size / base)
    high = _in_steps(index, base, count)
    starts = base * torch.arange(count, device=index.context.device)
    low = _in_steps(index - high.map(lambda part: (part * starts).sum(-1)), 1, base)
    return high[..., :, None].times(low[..., None, :]).map(lambda part: part.flatten(-2)[..., :size])


def _in_steps(index: Fixed, step: int, count: int) -> Fixed:
    """(*index.shape, count): the one-hot row of index // step."""
    below = index.below(range(0, step * count + 1, step))
    return (below[1:] - below[:-1]).map(lambda part: part.movedim(0, -1))
