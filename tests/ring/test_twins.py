"""Each compiled twin gives the bits of its readable kernel, for any shape and layout."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

import mylib
from mylib.compiled import TWINS
from mylib.compiled import products as compiled_products
from mylib.protocols import truncation
from mylib.protocols.additive import comparison, one_bit, protocol, wide_tree
from mylib.ring import bits, products, waves

EDGES = torch.tensor([0, 1, -1, 2**62, -(2**62), 2**62 - 1, 2**63 - 1, -(2**63), 2**32, 2**32 - 1])
SIZE = st.sampled_from([0, 1, 2, 3, 5, 16, 17, 63, 64, 65, 130, 300])
SMALL = st.integers(1, 3)


@st.composite
def ring(draw, *shape):
    """Random words with extreme ones among them: contiguous, or permuted, strided and offset."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    order, step = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 1, 2]))
    x = torch.empty(*(shape[dim] for dim in order), step, dtype=torch.int64).random_(
        -(2**63), None, generator=generator
    )
    x = x.where(x % 4 != 0, EDGES[(x >> 2) % len(EDGES)])[..., -1]
    return x.permute([order.index(dim) for dim in range(len(shape))])


@st.composite
def fraction(draw):
    shift = draw(st.integers(1, 62))
    return shift, draw(st.sampled_from([1, 2**shift - 1]) | st.integers(1, 2**shift - 1))


def two_products(draw):
    shape = (*draw(st.lists(SMALL, max_size=2)), 64, 65)
    first_constant = draw(st.sampled_from([None, -1, -2]))
    other = [draw(st.sampled_from([1, size])) for size in shape[:first_constant]] + [1] * -(first_constant or 0)
    other = other[draw(st.integers(0, 2)) :] if first_constant else shape
    return draw(ring(*shape)).contiguous(), draw(ring(*other)), draw(ring(*shape)).contiguous(), draw(ring(*other))


def matmul(draw):
    M, K, N = draw(SIZE), draw(SIZE), draw(SIZE)
    if draw(st.integers(0, 3)) == 3:  # a batch of dot products
        return draw(ring(2, M, 1, K)), draw(ring(2, M, K, 1))
    left = draw(st.sampled_from([(M, K), (K,), (2, M, K), (3, 1, M, K)]))
    return draw(ring(*left)), draw(ring(*draw(st.sampled_from([(K, N), (K,), (2, K, N), (1, K, N)]))))


def convolve(draw):
    dims, groups, transposed = draw(SMALL), draw(SMALL), draw(st.booleans())
    C, O = groups * draw(SMALL), groups * draw(st.sampled_from([1, 2, 17]))
    kernel, stride, dilation = (tuple(draw(SMALL) for _ in range(dims)) for _ in range(3))
    padding = tuple(draw(st.integers(0, 2)) for _ in range(dims))
    extra = tuple(draw(st.integers(0, step - 1)) * transposed for step in stride)
    x = draw(ring(draw(st.integers(0, 3)), C, *(draw(st.integers(7, 9)) for _ in range(dims))))
    weight = draw(ring(*((C, O // groups) if transposed else (O, C // groups)), *kernel))
    return x, weight, (stride, padding, dilation, transposed, extra, groups)


def truncated(draw):
    shape = draw(st.lists(SIZE, max_size=2))
    parties = draw(st.sampled_from([[0], [1], [0, 1, 2]]))
    return draw(ring(*shape)), {party: draw(ring(2, *shape)) for party in parties}, *draw(fraction())


def masked_bits(draw):
    count = draw(SIZE)
    return draw(ring(count)), draw(ring(bits.word_count(count))), draw(st.integers(0, 1))


def shifted_share(draw):
    (part, a, party), (shift, factor) = masked_bits(draw), draw(fraction())
    return part, a, draw(ring(len(a))), draw(ring(64 * len(a))).to(one_bit._lane(shift)), party, shift, factor


def unpack(draw):
    count = draw(SIZE | st.just(5000))
    return draw(ring(*draw(st.lists(SMALL, max_size=2)), bits.word_count(count))), count


def look_up(draw):
    digits, words = draw(st.sampled_from([4, 16])), draw(SIZE)
    return draw(ring(15 * digits, words)), draw(ring(4, digits, draw(SMALL), words)), draw(st.booleans())


def joined(draw):
    shape = draw(SMALL), draw(SMALL), draw(SIZE)
    return *(draw(ring(rows, *shape)) for rows in (7, 7, len(wide_tree.DEALT))), draw(st.booleans())


def selected(draw):
    shape = draw(SMALL), draw(SIZE)
    return draw(ring(*shape)) & 1, *(draw(ring(*shape)) for _ in range(4))


def summed_waves(draw):
    count, elements = draw(st.integers(1, 21)), draw(SIZE)
    return draw(ring(elements)), draw(ring(2, count, elements)), draw(ring(2, draw(SMALL), count)).double() / 2**30


ARGUMENTS = {
    waves.waves_to_deal: lambda draw: (draw(ring(draw(SIZE))), draw(st.integers(1, 21))),
    waves.summed_waves: summed_waves,
    products.two_products: two_products,
    products.matmul: matmul,
    products.convolve: convolve,
    truncation.to_deal: lambda draw: (draw(ring(*draw(st.lists(SIZE, max_size=2)))), *draw(fraction())),
    truncation.truncated: truncated,
    one_bit.in_order: lambda draw: (
        draw(ring(draw(SIZE))),
        draw(st.sampled_from([torch.int16, torch.int32, torch.int64])),
    ),
    one_bit.masked_bits: masked_bits,
    one_bit.shifted_share: shifted_share,
    bits.transpose_bits: lambda draw: (draw(ring(64, *draw(st.lists(SMALL, max_size=1)), draw(SIZE))),),
    bits.unpack: unpack,
    comparison.look_up: look_up,
    wide_tree.products_of_sets: lambda draw: joined(draw)[:1],
    wide_tree.joined: joined,
    protocol.selected: selected,
}


@pytest.mark.parametrize("kernel", TWINS, ids=lambda kernel: kernel.__name__)
@given(data=st.data())
def test_a_twin_gives_the_same_bits(kernel, data):
    arguments = ARGUMENTS[kernel](data.draw)
    result = TWINS[kernel](*arguments)
    assume(result is not NotImplemented)
    with pytest.MonkeyPatch.context() as patch:
        without_twins(patch)
        torch.testing.assert_close(result, kernel.readable(*arguments), rtol=0, atol=0)


def without_twins(patch):
    for kernel in TWINS:
        patch.setattr(kernel, "twin", lambda *_: NotImplemented)


def test_threads_share_a_product(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(compiled_products, "_WORK_FOR_A_THREAD", 1)
    x, y = (torch.empty(2, 101, 101, dtype=torch.int64).random_(-(2**63), None) for _ in range(2))
    assert torch.equal(compiled_products.matmul(x, y), x @ y)


def shares_of_gradients(name, parties):
    torch.manual_seed(0)
    s = mylib.Session(name, parties, seed=0)
    layers = [nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Conv2d(2, 2, 2, dilation=2), nn.Flatten(), nn.Linear(8, 3)]
    net = s.share_module(nn.Sequential(*layers))
    F.mse_loss(net(s.share(torch.randn(2, 1, 6, 6))), s.share(torch.randn(2, 3))).backward()
    return [share for p in net.parameters() for share in p.grad.shares]


@pytest.mark.parametrize(("name", "parties"), [("additive", 2), ("additive", 3), ("aby3", 3), ("privc", 2)])
def test_twins_change_no_share_of_a_gradient(name, parties, monkeypatch):
    monkeypatch.setattr(one_bit, "PAYS_FROM", 16)
    compiled = shares_of_gradients(name, parties)
    without_twins(monkeypatch)
    assert all(map(torch.equal, shares_of_gradients(name, parties), compiled))


LOADING = """
import sys, torch, mylib
x = mylib.Session().share(torch.ones(300, 300))
x[0].relu()
print("numba" in sys.modules, int((x @ x @ x[0]).mean().reveal()))
modules = [module for name, module in sys.modules.items() if name.startswith("mylib.compiled.")]
loops = [item for module in modules for item in vars(module).values()]
print(len([loop for loop in loops if hasattr(loop, "stats") and loop.stats.cache_misses]), "numba" in sys.modules)
"""


@pytest.mark.full
@pytest.mark.parametrize("choice", ["", "readable"])
def test_twins_load_for_large_work_and_compile_once(choice):
    command, environment = [sys.executable, "-c", LOADING], os.environ | {"MYLIB_KERNELS": choice}
    for _ in range(2):
        output = subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout.split()
    assert output == ["False", "90000", "0", str(not choice)]
