"""Whether any of many packed bits is set, from a few parities. A checked session asks this of XOR shares."""

from torch import Tensor


def random_parities(plane: Tensor, halves: Tensor) -> Tensor:
    """(K, 1): for each row of the random words `halves` (K, words), the XOR of the bits of `plane` that it picks.

    All are 0 if the plane is. Otherwise each is 0 at most half of the time. XOR shares give XOR shares.
    """
    picked = halves & plane.flatten()
    while (width := picked.shape[1]) > 1:
        picked[:, : width // 2] ^= picked[:, -(width // 2) :].clone()
        picked = picked[:, : width - width // 2]
    return picked.clone()
