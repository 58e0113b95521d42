"""`torch.compile(..., backend="shaderloom")` against eager PyTorch."""

import ctypes
import gc

import numpy as np
import pytest

import shaderloom as sl

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture
def torch():
    import torch

    torch._dynamo.reset()
    torch.manual_seed(0)
    return torch


@pytest.fixture
def compiled(torch, device):
    def compiled(model, precision="f32", **settings):
        options = {"device": device, "precision": precision}
        return torch.compile(model, backend="shaderloom", options=options, **settings)

    return compiled


@pytest.fixture
def same(torch, monkeypatch):
    runs, run = [], sl.Graph.run
    monkeypatch.setattr(sl.Graph, "run", lambda *args: runs.append(None) or run(*args))

    def same(fast, model, *args, tolerance=1e-4):
        runs.clear()
        with torch.no_grad():
            torch.testing.assert_close(fast(*args), model(*args), rtol=tolerance, atol=tolerance)
        assert runs

    return same


@pytest.fixture
def calls(monkeypatch):
    """How many graphs were exported, and how many were loaded."""
    from shaderloom.importers.torch import running

    counts = {"export": 0, "load_with_weights": 0}

    def count(name, function):
        def counted(*args, **keywords):
            counts[name] += 1
            return function(*args, **keywords)

        monkeypatch.setattr(running, name, counted)

    for name in counts:
        count(name, getattr(running, name))
    return counts


def small(torch):
    return torch.nn.Sequential(torch.nn.Linear(12, 16), torch.nn.GELU(), torch.nn.Linear(16, 3))


def test_a_convolutional_network(torch, compiled, same):
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)).eval()
    model[1].running_mean.normal_()
    fast = compiled(model)
    for shape in [(2, 3, 8, 8), (3, 3, 12, 10), (4, 3, 6, 14)]:
        same(fast, model, torch.randn(shape))


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("f16", 3e-2)])
def test_dynamic_shapes_are_exported_once(torch, compiled, same, calls, precision, tolerance):
    model = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    fast = compiled(model, precision, dynamic=True)
    for shape in [(2, 5, 16), (3, 9, 16), (4, 4, 16)]:
        same(fast, model, torch.randn(shape), tolerance=tolerance)
    assert calls == {"export": 1, "load_with_weights": 1}


def test_attention_with_padding(torch, compiled, same):
    attention = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, 0, "gelu", batch_first=True, norm_first=True)
    layer.eval()

    def function(x, padding):
        y = layer(x, src_key_padding_mask=padding)
        return attention(y, y, y, key_padding_mask=padding)

    same(
        compiled(function),
        function,
        torch.randn(2, 5, 8),
        torch.arange(5) > torch.tensor([[4], [1]]),
    )


def test_calls_that_the_exporter_would_misread(torch, compiled, same):
    functional, norm = torch.nn.functional, torch.nn.BatchNorm2d(4)

    def function(x):
        pooled = functional.avg_pool2d(x, 2, padding=1, divisor_override=3)
        mixed = functional.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True)
        heads, seen = x.transpose(1, 2), torch.ones(4, 4, dtype=torch.bool).tril(-1)
        masked = functional.scaled_dot_product_attention(heads, heads, heads, seen)
        return norm(x), functional.instance_norm(x), pooled, mixed, masked.transpose(1, 2).view(-1)

    same(compiled(function), function, torch.randn(2, 4, 6, 8))


def test_branches_and_sizes_that_depend_on_data(torch, compiled, same):
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))[x.abs() > 0.5]

    fast, x = compiled(function, fullgraph=True), torch.rand(9)
    same(fast, function, x)
    same(fast, function, x - 1)


def test_numbers_and_other_dtypes(torch, compiled, same, calls):
    def function(x, ids, start, scale):
        y = x[start : start + 2] * scale
        return y.t(), y.bfloat16(), (ids + start).argmax(), ids > 1, x.shape[0] + start, None

    fast = compiled(function, dynamic=True)
    for rows, start, scale in [(5, 2, 0.5), (7, 3, -2.0), (6, 1, 1.5)]:
        same(fast, function, torch.randn(rows, 3), torch.randperm(4), start, scale)
    assert calls["export"] == 1


def test_a_weight_that_changes_is_never_stale(torch, compiled, same, calls):
    model, x = small(torch), torch.randn(2, 12)
    shared = model[2].weight.detach().numpy()
    fast = compiled(model)
    changes = [
        lambda: None,
        lambda: model[0].weight.data.mul_(2),
        lambda: shared.fill(0.25),
        lambda: setattr(model[0].bias, "data", torch.randn(16)),
        lambda: model[0].weight.detach().numpy().fill(0.5),
        lambda: model.load_state_dict(small(torch).state_dict()),
        lambda: setattr(model[2], "bias", torch.nn.Parameter(torch.randn(3))),
    ]
    for count, change in enumerate(changes, 1):
        change()
        same(fast, model, x)
        same(fast, model, x)
        assert calls == {"export": 1, "load_with_weights": count}
    for _ in range(5):
        model[0].bias.data.add_(1)
        same(fast, model, x)
    assert calls["load_with_weights"] == len(changes) + 2  # and from then on it is fed


@pytest.mark.parametrize("early", [True, False], ids=["before_the_first_call", "after_it"])
def test_a_write_through_dlpack_is_seen(torch, compiled, same, early):
    model, x = small(torch), torch.randn(2, 12)
    fast = compiled(model)
    if not early:
        same(fast, model, x)
    array = np.from_dlpack(model[0].weight.detach())
    capsule = torch.utils.dlpack.to_dlpack(model[2].weight)
    address = model[2].weight.data_ptr()
    same(fast, model, x)
    ctypes.memset(array.ctypes.data, 0, array.nbytes // 2)
    same(fast, model, x)
    ctypes.memset(address, 0, model[2].weight.nbytes // 2)
    same(fast, model, x)
    del capsule


def test_weights_that_nothing_else_holds_are_hashed_once(torch, compiled, monkeypatch):
    from shaderloom.importers.torch.weights import xxhash

    model, x = small(torch), torch.randn(2, 12)
    hashed, digest = [], xxhash.xxh3_128_digest
    monkeypatch.setattr(xxhash, "xxh3_128_digest", lambda data: hashed.append(1) or digest(data))
    fast = compiled(model)
    with torch.no_grad():
        for _ in range(3):
            fast(x)
    assert len(hashed) == len(list(model.parameters()))


def test_each_module_keeps_its_weights_until_it_is_freed(torch, device, compiled, same, calls):
    models, x = [small(torch), small(torch)], torch.randn(2, 12)
    fast = compiled(lambda model, x: model(x))
    for index in (0, 1, 0, 1):
        same(fast, lambda model, x: model(x), models[index], x)
    assert calls == {"export": 1, "load_with_weights": 2}
    both = device.stats.weight_bytes
    del models[1]
    gc.collect()
    assert device.stats.weight_bytes < both


def test_inputs_and_buffers_are_updated_in_place(torch, compiled):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.nn.Buffer(torch.zeros(3))

        def forward(self, x):
            self.total += x.mul_(2)
            return self.total + 1

    model, x = Total(), torch.ones(3)
    fast = compiled(model)
    with torch.inference_mode():
        assert [fast(x).tolist() for _ in range(2)] == [[3] * 3, [7] * 3]
    assert (x.tolist(), model.total.tolist()) == ([4] * 3, [6] * 3)


def test_atan2_is_right_on_the_axes(torch, compiled):
    edges = torch.tensor([0.0, -0.0, 1.0, -1.0, 2.5, -1e-3, torch.inf, -torch.inf, torch.nan])
    y, x = edges[:, None], edges.clone()
    torch.testing.assert_close(compiled(torch.atan2)(y, x), torch.atan2(y, x), equal_nan=True)


def test_a_gradient_is_refused(torch, compiled):
    model, x = small(torch), torch.randn(2, 12)
    y = compiled(model)(x)
    torch.testing.assert_close(y, model(x))
    with pytest.raises(sl.Error, match="inference only"):
        y.sum().backward()


def test_what_cannot_run_is_listed(torch, compiled):
    x = torch.randn(3, 3)
    with pytest.raises(sl.Error, match=r"(?s)aten.linalg_qr.*aten.linalg_matrix_exp"):
        compiled(lambda x: torch.linalg.matrix_exp(torch.linalg.qr(x)[0]))(x)
    with pytest.raises(sl.Error, match=r"(?s)float64.*int16"):
        compiled(lambda x, y: (x + 1, y + 1))(x.double(), x.short())
