"""Bits packed 64 to a word, so that one XOR or AND serves 64 elements.

n elements are laid out as 64 rows of ⌈n/64⌉ columns. Bit i of word k belongs to the element in row i and column k.
"""

import torch
from torch import Tensor

from mylib.ring.twins import Kernel


def word_count(elements: int) -> int:
    """The words that hold one bit of each element."""
    return -(-elements // 64)


def as_rows(x: Tensor) -> Tensor:
    """x (n,) as (64, words), filled up with zeros."""
    missing = -len(x) % 64
    return (torch.cat([x, x.new_zeros(missing)]) if missing else x).reshape(64, word_count(len(x)))


@Kernel
def transpose_bits(rows: Tensor) -> Tensor:
    """rows (64, ...) as bit planes (64, ...): plane j packs bit j of every element. It is its own inverse.

    Each column is a 64×64 matrix of bits. Swapping its off-diagonal blocks of size 32, 16, ... 1 transposes it.
    """
    planes = rows.clone(memory_format=torch.contiguous_format)
    size, low_halves = 32, 0x00000000FFFFFFFF
    while size:
        top, bottom = planes.view(32 // size, 2, size, *rows.shape[1:]).unbind(1)
        difference = (top >> size).bitwise_xor_(bottom).bitwise_and_(low_halves)
        bottom ^= difference
        top ^= difference.bitwise_left_shift_(size)
        size //= 2
        low_halves ^= low_halves << size
    return planes


@Kernel
def unpack(plane: Tensor, elements: int) -> Tensor:
    """plane (..., words) as zeros and ones (..., elements)."""
    positions = torch.arange(64, device=plane.device)[:, None]
    return (plane.unsqueeze(-2) >> positions).bitwise_and_(1).flatten(-2)[..., :elements]
