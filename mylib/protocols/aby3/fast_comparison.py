"""A shortcut for comparison.py: the same adder, in 7 rounds where that takes 10.

As there, the helper knows the summand a and the pair knows b.

    Round 1     The helper deals a's bits to the pair, with the AND of each two neighbours. That serves any number of
                thresholds. Since the pair knows b, the facts of 32 runs of two bits are linear in what was dealt.
    Round 2     The pair turns those into replicated shares.
    Rounds 3–7  A tree of replicated ANDs joins neighbouring runs. The last one is not reshared, but opened under a
                random bit t.

Bit injection is done on t. So it need not wait for the adder, and travels in rounds 1 and 2.
"""

import torch
from torch import Tensor

from mylib.protocols.aby3.comparison import inject, last_carry, xor_known
from mylib.protocols.aby3.operation import HELPER, HELPER_KEYS, SUM, XOR, ByParty, ByShare, Operation
from mylib.protocols.interface import ROUGH_BITS
from mylib.ring.bits import as_rows, transpose_bits, unpack, word_count
from mylib.ring.parities import random_parities

RUNS = 32


def is_below(operation: Operation, x: ByShare, thresholds: Tensor) -> ByShare:
    """Shares (T, n) of 1 where x (n,) is below each of the thresholds (T,), and of 0 elsewhere."""
    elements, count = len(next(iter(x.values()))), len(thresholds)
    words = word_count(elements)
    # t = d XOR e, where only the helper knows d and only the pair knows e.
    e = operation.draw((count, words), keys=[1]).get(1)
    own_terms: ByParty = {}  # of a₆₃ XOR b₆₃ XOR t
    a_bits = d_numbers = None
    if operation.plays_helper:
        d = operation.private[HELPER].draw((count, words))
        a_top, a_low, a_high = _split(as_rows(x[0] + x[2])[:, None], in_place_of_top=-1)
        a_bits, d_numbers = torch.stack([a_low, a_high, a_low & a_high]), unpack(d, elements)
        own_terms[HELPER] = a_top ^ d
    collect_a = operation.deal(a_bits, (3, RUNS, 1, words), XOR)
    collect_d = operation.deal(d_numbers, (count, elements), SUM)
    operation.exchange()

    run_parts: ByParty = {}
    t_parts: ByParty = {}
    if e is not None:
        b_top, b_low, b_high = _split(as_rows(x[1])[:, None] - thresholds[:, None], in_place_of_top=0)
        run_parts = {party: _runs_of_two(part, b_low, b_high, party) for party, part in collect_a().items()}
        t_parts = xor_known(collect_d(), unpack(e, elements))
        own_terms[0] = b_top ^ e
    collect_runs = operation.swap(run_parts, operation.draw((2, RUNS, count, words), HELPER_KEYS), XOR)
    collect_t = operation.swap(t_parts, operation.draw((count, elements), HELPER_KEYS), SUM)
    operation.exchange()
    runs, t = collect_runs(), collect_t()

    carries = last_carry(operation, runs)
    masked_sign = {party: part ^ own_terms.get(party, 0) for party, part in carries.items()}
    flipped = operation.open(masked_sign, XOR)  # uniform to each party, which lacks either d or e
    return xor_known(t, unpack(flipped, elements))


def any_below(operation: Operation, x: ByShare, thresholds: Tensor, halves: Tensor) -> ByShare:
    """For the range check: the same adder on the top bits alone, with the signs folded into a few before injection."""
    runs, words = ROUGH_BITS // 2, word_count(len(next(iter(x.values()))))
    tops: ByParty = {}
    a_bits = None
    if operation.plays_helper:
        tops[HELPER], a_low, a_high = _split(as_rows(x[0] + x[2])[:, None], in_place_of_top=-1, runs=runs)
        a_bits = torch.stack([a_low, a_high, a_low & a_high])
    collect_a = operation.deal(a_bits, (3, runs, 1, words), XOR)
    operation.exchange()

    run_parts: ByParty = {}
    if operation.pair:
        tops[0], b_low, b_high = _split(as_rows(x[1])[:, None] - thresholds[:, None], in_place_of_top=0, runs=runs)
        run_parts = {party: _runs_of_two(part, b_low, b_high, party) for party, part in collect_a().items()}
    collect_runs = operation.swap(run_parts, operation.draw((2, runs, len(thresholds), words), HELPER_KEYS), XOR)
    operation.exchange()

    carries = last_carry(operation, collect_runs())
    few = {party: random_parities(part ^ tops.get(party, 0), halves) for party, part in carries.items()}
    return inject(operation, {share: unpack(bits, 64) for share, bits in operation.reshare(few, XOR).items()})


def _split(rows: Tensor, in_place_of_top: int, runs: int = RUNS) -> tuple[Tensor, Tensor, Tensor]:
    """rows (64, T, words) as bit planes: the top bit (T, words), and the low and high bits of each run (32, T, words).

    The top bit is replaced, by ones in a and by zeros in b, so that its position passes the carry on.
    """
    planes = transpose_bits(rows)
    top = planes[63].clone()
    planes[63] = in_place_of_top
    return top, planes[-2 * runs :: 2], planes[1 - 2 * runs :: 2]


def _runs_of_two(a_part: Tensor, b_low: Tensor, b_high: Tensor, party: int) -> Tensor:
    """One of the pair's parts (2, 32, T, words) of whether each run generates a carry, and whether it propagates one.

    generates = a_high·b_high + (a_high + b_high)·a_low·b_low and propagates = (a_high + b_high)·(a_low + b_low), with
    XOR for + and AND for the product.
    """
    a_low, a_high, a_both = a_part
    common = (b_high & a_low).bitwise_xor_(a_both)  # (a_high + b_high)·a_low
    high_propagates = a_high ^ b_high if party == 0 else a_high  # a term that both know goes into one part
    return torch.stack([(a_high & b_high).bitwise_xor_(common & b_low), (high_propagates & b_low).bitwise_xor_(common)])
