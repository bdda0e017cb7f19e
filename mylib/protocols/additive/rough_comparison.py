"""A shortcut for the range check on shares, which asks only whether any element lies far below a threshold.

The top 16 bits decide that, so only those are opened and compared. The signs are folded into a few before they become
numbers. With two thresholds a party sends 4.25 B per element, where comparison.py sends 19.5.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mylib.protocols.additive.comparison import DIGIT_BITS, Comparison
from mylib.protocols.additive.masking import WithDealer
from mylib.protocols.interface import ROUGH_BITS, TRIALS
from mylib.protocols.shares import Shares
from mylib.ring.parities import random_parities


def some_signs(protocol: WithDealer, x: Shares, thresholds: Tensor) -> list[Tensor]:
    """Each local party's XOR share of TRIALS words, which are 0 unless an element is below a threshold."""
    count, dropped = x.shape.numel(), 64 - ROUGH_BITS
    r = protocol.supplies.new_mask([count])
    comparison = Comparison(protocol, r, len(thresholds), digits=ROUGH_BITS // DIGIT_BITS)
    masked = map(Tensor.add_, protocol.supplies.shares_of(r), (part.flatten() for part in x.parts))
    tops = [F.pad((part >> dropped).short(), (0, -count % 4)).view(torch.int64) for part in masked]  # four to a word
    (opened,) = protocol.open("compare", [tops], lambda a, b: (a.view(torch.int16) + b.view(torch.int16)).view(a.dtype))
    signs = comparison.is_negative(opened.view(torch.int16)[:count].long() << dropped, thresholds)
    halves = protocol.coins.draw((TRIALS, signs[0].numel()))
    return [random_parities(part, halves) for part in signs]
