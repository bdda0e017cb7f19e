"""The truncation that two parties use for large tensors. test_interface.py holds it to the promises of any other."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import mylib
from mylib.net import LocalNetwork
from mylib.protocols.additive import Additive, one_bit

CPU = torch.device("cpu")
TOP = 2**62 - 1
LARGE = one_bit.PAYS_FROM


def truncate(protocol, parts, shift, factor=1):
    truncation = one_bit.Truncation(protocol, parts[0].numel(), shift, factor)
    return truncation([part.clone() for part in parts])


@pytest.fixture
def protocol():
    return Additive(LocalNetwork(2, Additive.make_dealer(2, 0, CPU)), 0, CPU)


@pytest.mark.parametrize(("factor", "shift"), [(1, 1), (1, 20), (1, 32), (1, 33), (1, 62), (2**32 - 1, 32), (TOP, 62)])
def test_shares_at_the_edges_of_the_ring(protocol, factor, shift):
    """Random shares never come near these."""
    edges = [(corner + step + 2**63) % 2**64 - 2**63 for corner in range(0, 2**64, 2**62) for step in (-1, 0, 1)]
    x, first = torch.tensor(list(itertools.product([0, 1, -1, TOP, -TOP], edges)) * 8).T
    results = sum(truncate(protocol, [first, x - first], shift, factor).parts)
    for value, result in zip(x.tolist(), results.tolist(), strict=True):
        assert result in (value * factor >> shift, -(-value * factor >> shift))


def test_each_bit_has_a_mask_of_its_own(protocol):
    """With the shares fixed, only the masks can make the messages differ: between parties, calls and elements."""
    parts = [torch.full((64 * 4096,), 5), torch.full((64 * 4096,), -7)]
    with protocol.network.record() as views:
        truncate(protocol, parts, 20), truncate(protocol, parts, 20)
    messages = [words for party in (0, 1) for words in views[party] if len(words) == 4096]
    assert len(messages) == 4
    mixtures = [a ^ b for a, b in itertools.combinations(messages, 2)] + [words ^ words.roll(1) for words in messages]
    for words in messages + mixtures:
        ones = ((words[:, None] >> torch.arange(64)) & 1).sum(0)
        assert (ones - 2048).abs().max() < 5 * 32  # five standard deviations


@pytest.mark.parametrize(
    ("parties", "elements", "work", "expected"),
    [
        (2, LARGE, torch.mul, (2, 16 + 1 / 8, 8 + 4)),
        (2, LARGE, lambda x, y: x / 2**16, (1, 1 / 8, 2)),
        (2, LARGE, lambda x, y: x / 2**17, (1, 1 / 8, 4)),
        (2, LARGE, lambda x, y: x * 0.1, (1, 1 / 8, 8)),
        (2, LARGE - 1, torch.mul, (2, 16 + 8, 16)),
        (3, LARGE, torch.mul, (2, 2 * (16 + 8), 16)),
    ],
)
def test_rounds_and_bytes_for_each_element(parties, elements, work, expected):
    s = mylib.Session(parties=parties)
    x, y = s.share(torch.ones(elements)), s.share(torch.ones(elements))
    with s.measure() as cost:
        work(x, y)
    assert (cost.rounds, cost.bytes_sent / elements, cost.dealer_bytes / elements) == expected


def test_a_large_tensor_that_is_opened_already_is_truncated_without_a_round():
    s = mylib.Session()
    x = s.share(torch.ones(LARGE))
    x * x
    with s.measure() as cost:
        half = x / 2
    assert cost.rounds == 0 and (half.reveal() == 0.5).all()


def test_a_large_gradient_takes_the_rounds_of_a_small_one():
    """Both of a layer's products drop the gradient's spare bits."""

    def rounds(batch):
        s = mylib.Session()
        net, x = s.share_module(torch.nn.Linear(64, 64)), s.share(torch.randn(batch, 64)).requires_grad_()
        with s.measure() as cost:
            F.mse_loss(net(x), x.detach()).backward()
        return cost.rounds

    assert rounds(32) == rounds(LARGE // 64)


def test_an_expanded_tensor_pays_for_its_storage_alone():
    s = mylib.Session()
    x = s.share(torch.ones(1)).expand(LARGE)
    with s.measure() as cost:
        x / 2
    assert cost.bytes_sent == 8


def test_a_kept_truncation_serves_any_view_and_is_never_stale(on_shares):
    def work(x):
        first = (x / 2).add_(1)
        results = [first, (x.T / 2).T, x[1].expand_as(x) / 2, x / 4, (x[1:] / 4).repeat(2, 1)]
        return torch.stack([*results, x.add_(8) / 4])

    x = torch.randint(-99, 99, (2, LARGE)).double()
    assert torch.equal(on_shares(lambda s: work(s.share(x)).reveal().cpu()), work(x.clone()))


def test_large_products_are_within_a_unit_on_any_parties(on_shares):
    x, y = (torch.randint(-(2**24), 2**24, (3, LARGE // 3 + 2)).double() * 2.0**-20 for _ in range(2))

    def body(s):
        a, b = s.share(x, 0).T, s.share(y[0], 1)[:, None]
        return (a * 0.1).reveal().cpu(), (a * b).reveal().cpu()

    for result, exact in zip(on_shares(body), [x.T * 0.1, x.T * y[0, :, None]], strict=True):
        assert (result - exact).abs().max() < 2.0**-20
