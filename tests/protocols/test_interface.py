"""Every protocol is held to `Protocol`'s promises, on raw ring elements. References are integers of Python or torch."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mylib.net import LocalNetwork
from mylib.protocols import PROTOCOLS, aby3, additive, privc
from mylib.protocols.additive import one_bit, wide_tree
from mylib.ring.generator import Generator
from mylib.ring.products import MATMUL, MUL, Bilinear

CPU = torch.device("cpu")
TOP = 2**62 - 1
EXTREMES = [0, 1, -1, 2**32, -(2**32), TOP, -TOP, 2**62, 2**63 - 1, -(2**63)]
USABLE = st.integers(-TOP, TOP)
few = settings(max_examples=10)


SETTINGS = {f"{kind.name}{n}": (kind, n, kind.variants) for kind in PROTOCOLS.values() for n in kind.party_counts}
SETTINGS |= {
    "additive2 as for large tensors": (additive.Additive, 2, additive.FASTEST),
    "additive2 textbook": (additive.Additive, 2, additive.TEXTBOOK),
    "additive3 textbook": (additive.Additive, 3, additive.TEXTBOOK),
    "additive3 wide tree": (additive.Additive, 3, additive.FASTEST._replace(comparison=wide_tree.WideComparison)),
    "aby3 textbook": (aby3.ABY3, 3, aby3.TEXTBOOK),
    "privc textbook": (privc.PrivC, 2, privc.TEXTBOOK),
}


@pytest.fixture(scope="module", params=list(SETTINGS))
def protocol(request):
    kind, parties, variants = SETTINGS[request.param]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "variants", variants)
        if "large" in request.param:
            patch.setattr(one_bit, "PAYS_FROM", 0)
        yield kind(LocalNetwork(parties, kind.make_dealer(parties, 0, CPU)), 0, CPU)


def ring(*shape, seed=0):
    return Generator.for_role(f"test {shape}", seed).draw(shape)


def assert_holds(protocol, x, expected):
    assert all(part.dtype == torch.int64 and part.shape == expected.shape for part in x.parts)
    assert torch.equal(protocol.reveal(x, None), expected)


def assert_rounded(protocol, x, exact, shift):
    """One of the two nearest integers, and the exact one if there is one."""
    result = protocol.reveal(x, None)
    assert result.shape == exact.shape
    assert ((result == exact >> shift) | (result == -(-exact >> shift))).all()


def assert_compares(protocol, shares, x, thresholds):
    thresholds = torch.tensor(thresholds)
    expected = x < thresholds.view(-1, *[1] * x.dim())
    bit, other = protocol.sign(shares, thresholds), ring(*expected.shape)
    assert_holds(protocol, protocol.to_number(bit), expected.long())
    assert_holds(protocol, protocol.select(bit, protocol.share(other, 1)), other * expected)
    itself = shares.view(lambda part: part.expand(expected.shape))
    assert_holds(protocol, protocol.select(bit, itself), x * expected)


def test_any_owner_can_share_and_any_party_can_be_told(protocol):
    x = torch.tensor(EXTREMES)
    for owner in range(protocol.network.parties):
        shares = protocol.share(x, owner)
        assert torch.equal(sum(shares.parts), x)
        assert not any((part == x).any() for part in shares.parts)
        with protocol.network.record() as views:
            assert torch.equal(protocol.reveal(shares, owner), x)
        assert [party for party, received in views.items() if received] == [owner]


def test_public_values_count_once(protocol):
    x, public = ring(3), ring(2, 1)
    assert_holds(protocol, protocol.add_public(protocol.share(x, 0), public), x + public)
    assert_holds(protocol, protocol.constant(public), public)


def test_products_wrap_as_integers_do(protocol):
    expected = torch.tensor([[(a * b + 2**63) % 2**64 - 2**63 for b in EXTREMES] for a in EXTREMES])
    x = torch.tensor(EXTREMES)
    for make in (lambda value: protocol.share(value, 0), protocol.constant):
        assert_holds(protocol, protocol.bilinear(MUL, make(x[:, None]), make(x), 0), expected)


def convolution(transposed):
    settings = ((2, 1), (1, 0), (1, 1), transposed, (int(transposed), 0), 2)
    return Bilinear("convolution", settings), lambda x, y: torch.convolution(x, y, None, *settings)


@pytest.mark.parametrize(
    ("op", "reference", "x_shape", "y_shape"),
    [
        (MUL, torch.mul, (), ()),
        (MUL, torch.mul, (2, 1, 3), (4, 1)),
        (MUL, torch.mul, (0, 3), (3,)),
        (MATMUL, torch.matmul, (4,), (4,)),
        (MATMUL, torch.matmul, (2, 3, 4), (4, 5)),
        (MATMUL, torch.matmul, (2, 0), (0, 3)),
        (*convolution(transposed=False), (2, 4, 4, 3), (2, 2, 3, 2)),
        (*convolution(transposed=True), (1, 4, 2, 3), (4, 1, 3, 2)),
    ],
)
def test_any_bilinear_map(protocol, op, reference, x_shape, y_shape):
    x, y = ring(*x_shape), ring(*y_shape, seed=1)
    assert_holds(protocol, protocol.bilinear(op, protocol.share(x, 0), protocol.share(y, 1), 0), reference(x, y))
    x, y = x >> 35, y >> 35
    product = protocol.bilinear(op, protocol.share(x, 0), protocol.share(y, 1), 20)
    assert_rounded(protocol, product, reference(x, y), 20)


@pytest.mark.parametrize("shift", [1, 16, 17, 40])
@pytest.mark.parametrize(("shape", "other"), [((), ()), ((0, 3), (3,)), ((2, 3, 4), (3, 1)), ((5,), (5,))])
def test_a_sum_of_products_is_rounded_once_though_its_terms_wrap(protocol, shape, other, shift):
    x, y, z, total = ring(*shape), ring(*other, seed=1), ring(*other, seed=2), ring(*shape, seed=3) >> 2
    addend, x, y, z = (protocol.share(value, 1) for value in (total - x * y - x * z, x, y, z))
    assert_rounded(protocol, protocol.multiply_add([(x, y), (z, x)], addend, shift), total, shift)


@pytest.mark.parametrize("shift", [1, 16, 17, 20, 32, 61, 62])
def test_truncation_never_fails(protocol, shift):
    x = torch.cat([torch.tensor(EXTREMES[:7]).repeat(50), ring(300) >> 2])
    assert_rounded(protocol, protocol.truncate(protocol.share(x, 0), shift), x, shift)


@few
@given(st.lists(USABLE, min_size=1, max_size=5), st.integers(1, 62))
def test_truncation_of_any_usable_value(protocol, values, shift):
    x = torch.tensor(values)
    assert_rounded(protocol, protocol.truncate(protocol.share(x, 0), shift), x, shift)


@pytest.mark.parametrize(("factor", "shift"), [(3, 2), (2**61 + 1, 62), (2**62 - 1, 62), (3, 62), (0x5A5A5A5A5A5, 45)])
def test_truncation_with_a_factor_gives_one_of_the_two_nearest(protocol, factor, shift):
    x = torch.cat([torch.tensor(EXTREMES[:7]).repeat(20), ring(100) >> 2, ring(100) >> 2 + shift << shift])
    results = protocol.reveal(protocol.truncate(protocol.share(x, 0), shift, factor), None)
    for value, result in zip(x.tolist(), results.tolist(), strict=True):
        assert result in (value * factor >> shift, -(-value * factor >> shift))


@pytest.mark.parametrize("value", [1, -3, 2**40 + 7])
@pytest.mark.parametrize("factor", [1, 5])
def test_truncation_has_no_bias_even_on_shares_that_are_not_random(protocol, value, factor):
    count = 10_000
    result = protocol.reveal(protocol.truncate(protocol.constant(torch.full((count,), value)), 3, factor), None)
    assert abs((8 * result - value * factor).sum().item() / (8 * count)) < 4 * 0.5 / count**0.5  # four standard errors


def test_a_carry_of_every_length_reaches_the_sign(protocol):
    powers = 1 << torch.arange(62)
    x = torch.cat([powers, -powers, powers - 1, torch.tensor([TOP, -TOP])])
    for shares in (protocol.share(x, 0), protocol.constant(x)):
        assert_compares(protocol, shares, x, [0, 1, -1, TOP, -TOP])


def test_the_sign_of_the_whole_ring(protocol):
    x = torch.cat([torch.tensor(EXTREMES), ring(119)])
    assert_compares(protocol, protocol.share(x, 1), x, [0])


@few
@given(st.lists(USABLE, min_size=1, max_size=4))
def test_any_thresholds_and_their_neighbours(protocol, thresholds):
    x = torch.tensor(thresholds)[:, None] + torch.tensor([-1, 0, 1])
    assert_compares(protocol, protocol.share(x, 0), x, thresholds)


VIEWS = {
    "transposed": lambda x: x.T,
    "strided": lambda x: x[1:, ::2],
    "expanded": lambda x: x[1].expand(5, 4),
    "scalar": lambda x: x[2, 1],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_are_read_and_left_unchanged(protocol, view):
    whole = ring(3, 4) >> 34
    base = protocol.share(whole, 0)
    before = [part.clone() for part in base.parts]
    x, shares = view(whole), base.view(view)
    assert_holds(protocol, shares, x)
    assert_holds(protocol, protocol.bilinear(MUL, shares, shares, 0), x * x)
    assert_rounded(protocol, protocol.truncate(shares, 7), x, 7)
    assert_compares(protocol, shares, x, [0, 1000])
    assert all(map(torch.equal, base.parts, before))


def test_writing_to_a_result_or_an_operand_leaves_nothing_stale(protocol):
    x, y = ring(5), ring(5, seed=1)
    shares = protocol.share(x, 0)
    square, bit = protocol.bilinear(MUL, shares, shares, 0), protocol.sign(shares, torch.tensor([0]))
    for written in (shares, square, protocol.to_number(bit)):
        written.write(protocol.share(y, 1))
    assert_holds(protocol, protocol.bilinear(MUL, shares, square, 0), y * y)
    assert_holds(protocol, protocol.select(bit, shares.view(lambda part: part[None])), (y * (x < 0))[None])
