"""The twins of protocols/truncation.py and additive/one_bit.py: each is one pass over its elements."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.compiled.loops import compiled, inlined, unsigned, words
from mylib.ring.fixed_point import USABLE_BITS

_OFFSET, _ONE, _TWO, _LOW_HALF = np.array([1 << USABLE_BITS, 1, 2, 2**32 - 1], np.uint64)


def _constants(shift: int, factor: int) -> tuple[np.uint64, ...]:
    """The two digits of the fraction, what a wrap takes away, and what the offset adds."""
    high, low = divmod(factor << (62 - shift), 2**31)
    return tuple(map(np.uint64, (high, low, factor << (64 - shift), factor << (USABLE_BITS - shift))))


@inlined
def _times_fraction(x: Any, factor_high: Any, factor_low: Any) -> Any:
    high, low = x >> 32, x & _LOW_HALF
    factor_high, factor_low = factor_high & _LOW_HALF, factor_low & _LOW_HALF  # tells LLVM that 32 bits will do
    carried = (((low * factor_low) >> 31) + low * factor_high) >> 1
    return ((carried + high * factor_low) >> 30) + _TWO * high * factor_high


@compiled
def _to_deal(r: Any, constants: Any, out: Any) -> None:
    for i in range(len(r)):
        out[0, i], out[1, i] = _times_fraction(r[i], constants[0], constants[1]), r[i] >> 63


def to_deal(r: Tensor, shift: int, factor: int = 1) -> Tensor:
    out = r.new_empty(2, *r.shape)
    _to_deal(unsigned(r), _constants(shift, factor), unsigned(out, 2, r.numel()))
    return out


@compiled
def _truncated(opened: Any, dealt: Any, is_first: bool, constants: Any, out: Any) -> None:
    high, low, missing, offset = constants
    for i in range(len(opened)):
        c = opened[i] + _OFFSET
        share = dealt[1, i] * (((c >> 63) - _ONE) & missing) - dealt[0, i]
        out[i] = share + _times_fraction(c, high, low) - offset if is_first else share


def truncated(opened: Tensor, dealt: dict[int, Tensor], shift: int, factor: int = 1) -> dict[int, Tensor]:
    c, constants, shares = unsigned(opened), _constants(shift, factor), {}
    for party, both in dealt.items():
        shares[party] = opened.new_empty(opened.shape)
        _truncated(c, unsigned(both, 2, len(c)), party == 0, constants, unsigned(shares[party]))
    return shares


@inlined
def _own_number_and_bit(share: Any, is_first: bool) -> Any:
    number = share + _OFFSET if is_first else -share
    return number, (number >> 63) ^ np.uint64(is_first)


@compiled
def _masked_bits(part: Any, is_first: bool, out: Any) -> None:
    for k in range(len(out)):
        word, some = np.uint64(0), part[64 * k : 64 * k + 64]
        for i in range(len(some)):
            word |= _own_number_and_bit(some[i], is_first)[1] << i
        out[k] ^= word


def masked_bits(part: Tensor, mask: Tensor, party: int) -> Tensor:
    out = mask.clone(memory_format=torch.contiguous_format)
    _masked_bits(unsigned(part), party == 0, unsigned(out))
    return out


@compiled
def _shifted_share(part: Any, a: Any, b: Any, dealt: Any, is_first: bool, constants: Any, out: Any) -> None:
    high, low, missing, offset = constants
    for k in range(len(a)):
        some, products, results = part[64 * k : 64 * k + 64], dealt[64 * k : 64 * k + 64], out[64 * k : 64 * k + 64]
        a_word, b_word = a[k], b[k]
        for i in range(len(some)):
            number, bit = _own_number_and_bit(some[i], is_first)
            a_masked, b_masked = (a_word >> i) & _ONE, (b_word >> i) & _ONE
            product = np.uint64(products[i])
            own_term = bit & b_masked if is_first else -a_masked & (bit - b_masked)
            wrap = own_term + (product if a_masked == b_masked else -product)
            shifted = _times_fraction(number, high, low)
            results[i] = (shifted - offset if is_first else -shifted) + wrap * missing


def shifted_share(part: Tensor, a: Tensor, b: Tensor, dealt: Tensor, party: int, shift: int, factor: int) -> Tensor:
    out = part.new_empty(part.shape)
    _shifted_share(
        unsigned(part),
        unsigned(a),
        unsigned(b),
        words(dealt).view(f"u{dealt.itemsize}"),
        party == 0,
        _constants(shift, factor),
        unsigned(out),
    )
    return out


@compiled
def _in_order(packed: Any, out: Any) -> None:
    for k in range(len(packed)):
        word = packed[k]
        for i in range(64):
            out[k, i] = (word >> i) & 1


def in_order(packed: Tensor, dtype: torch.dtype) -> Tensor:
    out = packed.new_empty(64 * len(packed), dtype=dtype)
    _in_order(words(packed), words(out, len(packed), 64))
    return out
