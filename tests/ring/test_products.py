"""The float64 limb kernels, which are also what CUDA runs, against Python's integers and int64, bit for bit."""

import math

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from mylib.ring import convolution, limbs
from mylib.ring.fixed_point import wrapped
from mylib.ring.generator import Generator
from mylib.ring.products import MATMUL, Bilinear

# The ends of the ring; every limb at its lowest, and at its highest; and one above the lowest, whose products are odd.
LOWEST = 2**63 - 2**43 - 2**21
EXTREMES = [-(2**63), 2**63 - 1, -1, LOWEST, LOWEST - 1, LOWEST + 2**22 + 1]
every_device = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


def by_limbs(x, y):
    return MATMUL.on_limbs(limbs.cut(x), limbs.cut(y))


def draw(*shapes):
    return map(Generator.for_role("test", 0).draw, shapes)


@given(st.one_of(st.integers(-(2**63), 2**63 - 1), st.sampled_from(EXTREMES)))
def test_limbs_are_short_and_add_up(word):
    low, middle, top = map(int, limbs.cut(torch.tensor([word])))
    assert wrapped(low + (middle << 22) + (top << 44)) == word
    assert max(abs(low), abs(middle), 4 * abs(top)) <= 2**21


@every_device
@pytest.mark.parametrize("terms", [1, 511, 512, 513, 2047, 2049, 300_001])
def test_a_matmul_is_exact_at_the_extremes(terms, device):
    x = torch.tensor(EXTREMES, device=device)[:, None].expand(-1, terms)
    assert by_limbs(x, x.t()).tolist() == [[wrapped(a * b * terms) for b in EXTREMES] for a in EXTREMES]


def test_longer_sums_would_round(monkeypatch):
    """So the extremes above do press against the limit."""
    monkeypatch.setattr(limbs, "MOST_TERMS", 8 * limbs.MOST_TERMS)
    with pytest.raises(AssertionError):
        test_a_matmul_is_exact_at_the_extremes(4095, "cpu")


@every_device
@pytest.mark.parametrize(("channels", "side"), [(1, 1), (1, 33), (113, 3), (114, 3), (5000, 1)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_convolution_is_exact_at_the_extremes(channels, side, transposed, device):
    x = torch.tensor(EXTREMES, device=device)[:, None, None, None].expand(-1, channels, side, side)
    op = Bilinear("convolution", ((1, 1), (side - 1 if transposed else 0,) * 2, (1, 1), transposed, (0, 0), 1))
    expected = [[wrapped(a * b * channels * side**2) for b in EXTREMES] for a in EXTREMES]
    assert op(x, x.transpose(0, 1) if transposed else x)[..., 0, 0].tolist() == expected


@every_device
@pytest.mark.parametrize(
    "shapes",
    [
        ((90, 80), (80, 70)),
        ((3, 60, 2500), (2500, 9)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((0, 3), (3, 2)),
        ((2, 0), (0, 2)),
        ((0, 2, 3), (3, 2)),
    ],
)
def test_a_matmul_equals_int64s(shapes, device):
    x, y = draw(*shapes)
    transposed_in_memory = y if y.dim() == 1 else y.mT.contiguous().mT
    for matmul in (by_limbs, MATMUL):
        assert torch.equal(matmul(x.to(device), y.to(device)).cpu(), x @ y)
        assert torch.equal(matmul(x.to(device), transposed_in_memory.to(device)).cpu(), x @ y)


def by_bytes(op, x, y):
    """torch's own convolution on the 8 bytes of each number. Its int64 kernels lack dilation."""
    x_bytes, y_bytes = ([((z >> 8 * i) & 255).double() for i in range(8)] for z in (x, y))
    return sum(op.on_floats(x_bytes[i], y_bytes[j]).long() << 8 * (i + j) for i in range(8) for j in range(8 - i))


@every_device
@given(data=st.data(), dims=st.integers(1, 3), transposed=st.booleans(), in_pieces=st.booleans())
def test_a_convolution_equals_torchs(data, dims, transposed, in_pieces, device):
    def sizes(low, high, count=dims):
        return data.draw(st.tuples(*[st.integers(low, high)] * count))

    (G, C, O), (N,) = sizes(1, 3, count=3), sizes(0, 3, count=1)
    size, kernel, stride, padding, dilation = sizes(3, 7), sizes(1, 4), sizes(1, 3), sizes(0, 2), sizes(1, 2)
    extra = tuple(data.draw(st.integers(0, max(s, d) - 1)) * transposed for s, d in zip(stride, dilation, strict=True))
    for n, k, s, p, d in zip(size, kernel, stride, padding, dilation, strict=True):
        assume((n - 1) * s + d * (k - 1) >= 2 * p if transposed else n + 2 * p > d * (k - 1))
    x, weight = draw((N, G * C, *size), (G * C, O, *kernel) if transposed else (G * O, C, *kernel))
    op = Bilinear("convolution", (stride, padding, dilation, transposed, extra, G))
    with pytest.MonkeyPatch.context() as patch:
        if in_pieces:
            patch.setattr(convolution, "_PIECE", 1)
            patch.setattr(convolution, "_FEWEST_COLUMNS", 1)
            patch.setattr(limbs, "MOST_TERMS", math.prod(kernel) + 1)
        assert torch.equal(op(x.to(device), weight.to(device)).cpu(), by_bytes(op, x, weight))


def test_shapes_that_do_not_fit_get_torchs_message():
    op = Bilinear("convolution", ((1, 1), (0, 0), (1, 1), False, (0, 0), 1))
    with pytest.raises(RuntimeError, match="to have 2 channels, but got 3"):
        op(*draw((4, 3, 5, 5), (1, 2, 3, 3)))
    with pytest.raises(RuntimeError, match="Kernel size can't be greater"):
        op(*draw((4, 2, 2, 2), (1, 2, 3, 3)))
