"""The steps that save rounds: each is right, and whole models stay within their budgets."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import mylib
from benchmarks.compare.method import measure
from benchmarks.compare.on_mylib import Secret
from benchmarks.compare.workloads import make_case
from mylib.fixed import series
from mylib.functions import operators
from mylib.protocols import Protocol
from mylib.protocols.additive import TEXTBOOK, Additive
from mylib.ring import waves
from mylib.secret.tensor import with_frac_bits
from tests.reference import SMOOTH, ULP, assert_within, encoded


def test_the_cnn_step():
    account = measure(Secret(mylib.Session(seed=0)), make_case("cnn", 64), runs=0)
    rounds, bytes_sent, dealer_bytes = account.traffic
    assert rounds <= 150 and bytes_sent < 39e6 and dealer_bytes < 88e6
    assert account.error < 0.01


@pytest.mark.parametrize("implementation", ["eager", pytest.param("sdpa", marks=pytest.mark.full)])
def test_a_bert_layer_at_128_tokens(implementation):
    """It has BERT-base's twelve heads. Its width changes no round, and is small here."""
    from transformers.models.bert import modeling_bert

    config = modeling_bert.BertConfig(hidden_size=24, intermediate_size=32, attn_implementation=implementation)
    s, layer, x = mylib.Session(), modeling_bert.BertLayer(config).eval().double(), torch.randn(1, 128, 24).double()
    net, secret = s.share_module(layer), s.share(x)
    with torch.no_grad(), s.measure() as cost:
        y = net(secret)
    assert cost.rounds <= 94
    assert_within(y[0].reveal(), layer(x)[0], 5e-5)


def test_harmonics_are_cosines_and_sines():
    angle = torch.cat([torch.tensor([0, -1, 2**62, 2**63 - 1, -(2**63)]), torch.randint(-(2**63), 2**63 - 1, (99,))])
    radians = torch.arange(1, 41)[:, None] * (angle.double() * (torch.pi / 2**63))
    torch.testing.assert_close(
        waves.harmonics(angle, 40), torch.stack([radians.cos(), radians.sin()]), atol=1e-12, rtol=0
    )


def test_a_fit_has_the_same_bits_on_every_machine():
    """Parties multiply their shares by it. The checksum is that of IEEE 754 sums and products, in a fixed order."""
    fit = series._fit((torch.rsqrt, torch.log), 2 / 3, 2.0, 1, 2.0**-22)
    assert int(fit.amplitudes.contiguous().view(torch.int64).sum()) == -5550926175403659108


@pytest.mark.parametrize("frac_bits", [14, 20, 22])
def test_no_series_crosses_the_level_that_its_curve_tends_to(new_session, frac_bits):
    s, line = new_session(frac_bits=frac_bits), torch.linspace(-24, 24, 1500, dtype=torch.float64)
    x = s.share(line)
    assert (x.sigmoid().reveal() - 0.5).abs().max() <= 0.5
    assert x.tanh().reveal().abs().max() <= 1 and x.erf().reveal().abs().max() <= 1
    assert F.softplus(x).reveal().min() >= 0
    assert torch.stack([x, 0 * x], 1).softmax(1).reveal().min() >= 0


@pytest.mark.parametrize("count", [12, 13, 25, 256, 257])
def test_softmax_for_every_sum_of_exponentials(on_shares, count):
    x = encoded(torch.linspace(-9, 0, 40)[:, None].repeat(1, count).index_fill(1, torch.tensor(0), 0))
    found = on_shares(lambda s: [f(s.share(x), 1).reveal().cpu() for f in (F.softmax, F.log_softmax)])
    assert_within(torch.stack(found), torch.stack([x.softmax(1), x.log_softmax(1)]), 3 * ULP)


def test_the_textbooks_polynomials_give_the_same(monkeypatch):
    monkeypatch.setattr(Additive, "variants", TEXTBOOK)
    s, x = mylib.Session(), encoded(torch.randn(5, 20) * 4)
    for function in (F.gelu, torch.exp, torch.cos, lambda x: x.abs().rsqrt(), lambda x: x.softmax(1)):
        assert_within(function(s.share(x)).reveal(), function(x), SMOOTH)


@given(count=st.integers(1, 150), rows=st.sampled_from([1, 3]), pairs=st.sampled_from([0, 1, 300, 2**13]))
def test_the_first_of_the_largest_wins_in_groups_of_any_size(count, rows, pairs):
    x = torch.randint(-3, 2, (rows, count)).double() * 2**39
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Protocol, "pairs_at_once", pairs)
        values, indices = mylib.Session().share(x).max(1)
    assert torch.equal(values.reveal(), x.amax(1)) and torch.equal(indices.reveal(), x.argmax(1))


@pytest.mark.large
@pytest.mark.parametrize(("std", "size"), [(0.01, 1e-4), (1, 1e-4), (400, 1e-2), (1, 20)])
def test_batch_norms_gradient_for_a_large_batch(on_shares, std, size):
    layer, x = nn.BatchNorm2d(2).double(), encoded(torch.randn(32, 2, 6, 6) * std)
    upstream = encoded((torch.randn_like(x) + 0.3 + 0.2 * x / std) * size)

    def gradient(layer, x, upstream):
        return torch.autograd.grad((layer(x.requires_grad_()) * upstream).sum(), x)[0]

    found = on_shares(lambda s: gradient(s.share_module(layer), s.share(x), s.share(upstream)).reveal().cpu())
    expected = gradient(layer, x, upstream)
    relative = 2 * ULP * max(3, std, 1 / std)  # that of the forward pass
    assert (found - expected).abs().max() <= relative * expected.abs().max() + 5 * 2.0**-30 / min(std, 1)
    # Apart from that of the mean of x, no rounding is common to a whole channel.
    assert found.mean([0, 2, 3]).abs().max() < (2.0**-31 + size * ULP / std) / min(std, 1)


@pytest.mark.large
@pytest.mark.parametrize(("offset", "slope"), [(0, 60), (60, 0)])
def test_the_terms_of_batch_norms_gradient_may_overflow_if_they_cancel(on_shares, offset, slope):
    x_hat = encoded(F.batch_norm(torch.randn(32, 2, 32).double(), None, None, training=True))
    grad = encoded(offset + slope * x_hat + torch.randn_like(x_hat))
    sums = encoded(torch.stack([grad, grad * x_hat]).sum([1, 3]))[..., None]
    scale = torch.full((2, 1), 300, dtype=torch.float64)

    def on_secrets(s):
        fine_grad, fine_sums = (with_frac_bits(s.share(x), s.grad_bits) for x in (grad, sums))
        return operators.batch_norm_gradient(fine_grad, s.share(x_hat), fine_sums, s.share(scale)).reveal().cpu()

    expected = operators.batch_norm_gradient(grad, x_hat, sums, scale)
    torch.testing.assert_close(on_shares(on_secrets), expected, rtol=0, atol=300 * 6 * 2.0**-30)


@pytest.mark.parametrize("batch", [32, 4100])
def test_batch_norms_gradient_takes_six_rounds_at_any_large_batch(batch):
    s = mylib.Session()
    grad, x_hat, sums, scale = (s.share(torch.ones(shape)) for shape in [(batch, 2, 32)] * 2 + [(2, 2, 1), (2, 1)])
    with s.measure() as cost:
        operators.batch_norm_gradient(with_frac_bits(grad, 30), x_hat, with_frac_bits(sums, 30), scale)
    assert cost.rounds == 6


def test_batch_norms_gradient_is_refused_if_it_overflows_itself():
    s = mylib.Session()
    x = s.share(torch.randn(32, 2, 32) / 100).requires_grad_()
    with pytest.raises(mylib.RangeError, match="4,096"):
        (F.batch_norm(x, None, None, training=True) * (30 * torch.randn(32, 2, 32))).sum().backward()


@pytest.mark.parametrize("lr", [0.1, -0.5, 1e-7])
def test_a_step_is_rounded_once_and_without_bias(lr):
    s = mylib.Session()
    weight = s.share(torch.ones(4000, dtype=torch.float64)).requires_grad_()
    (weight * 0.75).sum().backward()
    with torch.no_grad(), s.measure() as cost:
        weight.sub_(weight.grad, alpha=lr)
    errors = weight.reveal() - (1 - 0.75 * lr)
    assert cost.rounds == 1 and weight.frac_bits == 20
    assert errors.abs().max() < ULP and errors.mean().abs() < 0.04 * ULP
