"""A storage is opened once between two writes, and each time under a new mask."""

import pytest
import torch

from mylib.net import LocalNetwork
from mylib.protocols.additive import Additive
from mylib.ring.products import MATMUL, MUL

CPU = torch.device("cpu")
VALUE = torch.arange(12).view(3, 4)


@pytest.fixture
def p():
    return Additive(LocalNetwork(2, Additive.make_dealer(2, 0, CPU)), 0, CPU)


def bytes_to_square(p, x):
    with p.network.measure() as cost:
        square = p.bilinear(MUL, x, x, 0)
    assert torch.equal(p.reveal(square, None), p.reveal(x, None) ** 2)
    return cost.bytes_sent


def test_every_view_of_the_whole_of_an_opened_storage_is_free(p):
    x = p.share(VALUE, 0)
    wholes = torch.t, torch.flatten, lambda part: part.expand(5, 3, 4)
    parts = lambda part: part[1:, ::2], lambda part: part[2, 3], lambda part: part[1].expand(9, 4)
    views = [x.view(view) for view in (*wholes, *parts)]
    assert [bytes_to_square(p, view) for view in views] == [8 * 12, 0, 0, 16 * 4, 16, 16 * 4]  # for each factor
    assert all(x.storage is view.storage for view in views) and x.storage is not x.map(torch.clone).storage


def test_a_part_of_a_shut_storage_is_opened_alone_and_not_kept(p):
    x = p.share(VALUE, 0)
    row = x.view(lambda part: part[1])
    with p.network.measure() as cost:
        p.truncate(row, 1)
    assert cost.bytes_sent == 8 * 4 and x.storage.opening is None


def test_a_write_through_any_view_takes_a_new_mask_for_all_of_them(p):
    x = p.share(VALUE, 0)
    bytes_to_square(p, x)
    before = x.storage.opening.value
    x.view(lambda part: part[0, 0]).write(p.constant(torch.tensor(5)))
    assert bytes_to_square(p, x) == 8 * 12
    assert (x.storage.opening.value != before).all()


def test_a_mask_that_was_chosen_and_never_sent_does_no_harm(p):
    """As when an operator is interrupted, or refuses its operands."""
    x = p.share(VALUE, 0)
    p.choose_mask(x)
    with pytest.raises(RuntimeError):
        p.bilinear(MUL, x, x.view(torch.t), 0)
    assert bytes_to_square(p, x) == 8 * 12
    assert torch.equal(p.reveal(p.bilinear(MATMUL, x, x.view(torch.t), 0), None), VALUE @ VALUE.T)


def test_a_mask_that_was_sent_and_never_arrived_is_not_sent_again(p, monkeypatch):
    def fail(step, outbox):
        raise KeyboardInterrupt

    x = p.share(VALUE, 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(p.network, "_deliver", fail)
        p.truncate(x, 1)
    lost = x.storage.opening
    assert bytes_to_square(p, x) == 8 * 12 and x.storage.opening.stream != lost.stream
