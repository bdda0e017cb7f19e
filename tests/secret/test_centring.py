"""`x - mean` reuses what `var_mean` made, exactly when it is the same difference."""

import weakref

import pytest
import torch
import torch.nn.functional as F

import mylib

X = torch.randn(4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
USES = {
    "as it is": lambda x, mean: x - mean,
    "reshaped": lambda x, mean: x - mean[None, :],
    "along the other dimension": lambda x, mean: x - mean[:, None],
    "with a further dimension": lambda x, mean: x - mean[None, None, :],
    "one mean, repeated": lambda x, mean: x - mean[:1].expand(4),
    "transposed": lambda x, mean: x.T - mean,
    "a part": lambda x, mean: x[:2] - mean,
    "the other way round": lambda x, mean: mean - x,
    "twice the mean": lambda x, mean: x.sub(mean, alpha=2),
    "after a write to x": lambda x, mean: x.add_(1) - mean,
    "after a write to the mean": lambda x, mean: x - mean.add_(1),
    "after a write to the first difference": lambda x, mean: (x - mean).mul_(2) + (x - mean),
    "after another mean of x": lambda x, mean: torch.var_mean(x, 1, keepdim=True)[1] + (x - mean),
    "from another tensor": lambda x, mean: torch.var_mean(y := x + 1, 0)[0] + (y - mean),
    "in place": lambda x, mean: x.sub_(mean) * x,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_difference_is_torchs(on_shares, use):
    def work(x):
        return use(x, torch.var_mean(x, 0)[1])

    torch.testing.assert_close(on_shares(lambda s: work(s.share(X)).reveal().cpu()), work(X.clone()), atol=1e-5, rtol=0)


def test_the_difference_is_opened_once():
    s = mylib.Session()
    x = s.share(X)
    var, mean = torch.var_mean(x, 0)
    with s.measure() as cost:
        (x - mean) * mean
    assert cost.bytes_sent == 8 * (mean.numel() + x.numel())  # the mean is opened, and the product truncated


@pytest.mark.parametrize("kept", ["x", "mean"])
def test_the_difference_is_freed_with_either_tensor(kept):
    x = mylib.Session().share(X)
    tensors = {"x": x, "mean": torch.var_mean(x, 0)[1]}
    (difference,) = map(weakref.ref, x._value.shares.memo["centred"].values())
    assert difference() is not None
    del x
    tensors = tensors[kept]
    assert difference() is None


def test_real_parties_agree_though_their_strides_differ():
    """Only party 0 adds a public value, and its sum has other strides where a dimension has length 1."""

    def work(h):
        return F.layer_norm((h.transpose(0, 1) + torch.arange(16.0).view(1, 4, 4)).reshape(1, 4, 4), (4,))

    results = mylib.run(lambda s, own: work(s.share(own)).reveal(), inputs={0: X[:, None]})
    torch.testing.assert_close(results[1], work(X[:, None]), atol=1e-4, rtol=0)
