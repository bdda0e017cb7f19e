"""Additive shares among 2 to 8 parties, with a dealer that colludes with none of them and sees no input.

Read the files in this order: dealer, masking, beaver, comparison, protocol. That is the whole protocol. Then variants
lists the shortcuts, which are mask_reuse, fused, one_bit, wide_tree and fourier. sums serves batch norm, and
rough_comparison checked sessions.
"""

from mylib.protocols.additive.protocol import Additive
from mylib.protocols.additive.variants import FASTEST, TEXTBOOK

__all__ = ["FASTEST", "TEXTBOOK", "Additive"]
