"""Files, refusals and `shaderloom run`."""

import re
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_fixtures import model_of

import shaderloom as sl
from shaderloom.importers.onnx import files
from shaderloom.importers.onnx.building import table
from shaderloom.tools.cli import main

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def path(tmp_path):
    """A model whose weight is in a file beside it."""
    text = "(float[N, 3] x, float[N, 1] b) => (float[N, 4] y) { p = MatMul(x, w) y = Add(p, b) }"
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model_of(text, w=WEIGHT), tmp_path / "model.onnx", **options)
    return tmp_path / "model.onnx"


def refusal(model, device, **options):
    with pytest.raises(sl.Error) as caught:
        sl.load_onnx(model, device, **options)
    return str(caught.value)


def test_external_data_may_be_a_link(device, path):
    data = path.with_name("weights.bin")
    data.symlink_to(data.rename(path.with_name("blob")))
    with sl.load_onnx(str(path), device) as graph:
        assert type(graph) is sl.Graph
        y = graph.run({"x": np.eye(3), "b": np.ones((3, 1))})["y"]
    np.testing.assert_array_equal(y, WEIGHT + 1)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.onnx", lambda data: data[: len(data) // 2], "cut short"),
        ("model.onnx", lambda data: b"", "cut short"),
        ("model.onnx", lambda data: POINTER, "Git LFS pointer"),
        ("model.onnx", None, "No such file"),
        ("weights.bin", lambda data: data[:-1], "cut short"),
        ("weights.bin", lambda data: POINTER, "Git LFS pointer"),
        ("weights.bin", None, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(device, path, name, damage, cause):
    file = path.with_name(name)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    message = refusal(path, device)
    assert str(file) in message and cause in message


def test_external_data_must_be_found_in_the_models_folder(device, path):
    model = onnx.load(path, load_external_data=False)
    assert "give load_onnx the model's path" in refusal(model, device)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    inner = path.parent / "inner" / "model.onnx"
    inner.parent.mkdir()
    inner.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(inner, device)


@pytest.mark.parametrize("width", [256, 600], ids=["read", "mapped"])
def test_external_weights_are_streamed(device, tmp_path, rng, monkeypatch, width):
    weights = {f"w{i}": rng.standard_normal((width, width), np.float32) for i in range(12)}
    body = " ".join(f"t{i} = Transpose(w{i}) x{i + 1} = Add(x{i}, t{i})" for i in range(12))
    model = model_of(f"(float[1] x0) => (float[?, ?] x12) {{ {body} }}", **weights)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    sl.load_onnx(tmp_path / "model.onnx", device).close()  # which imports all that it needs
    external, tensors, alive = files._external, [], []

    def watched(*args):
        data = external(*args)
        tensors.append(weakref.ref(data.base if isinstance(data.base, np.ndarray) else data))
        alive.append(sum(tensor() is not None for tensor in tensors))
        return data

    monkeypatch.setattr(files, "_external", watched)
    tracemalloc.start()
    with sl.load_onnx(tmp_path / "model.onnx", device) as graph:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        (tmp_path / "data").write_bytes(b"")
        y = graph.run({"x0": np.zeros(1)})["x12"]
    assert peak < 6 * weights["w0"].nbytes and max(alive, default=0) <= 2
    np.testing.assert_allclose(y, sum(weights.values()).T, 0, 1e-5)


@pytest.fixture
def large(tmp_path, rng):
    """A model that holds two weights of over a MiB, one of them as numbers, and a small one."""
    weights = {
        n: rng.standard_normal((600, size), np.float32) for n, size in [("w", 600), ("b", 1)]
    }
    text = "(float[1] x) => (float[?, ?] y) { s = Add(x, w)  t = Add(s, b)  y = Add(t, listed) }"
    model = model_of(text, **weights)
    model.graph.initializer.append(
        onnx.helper.make_tensor("listed", onnx.TensorProto.FLOAT, (600, 600), weights["w"].ravel())
    )
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx", 2 * weights["w"] + weights["b"]


def test_large_weights_are_mapped_from_the_models_own_file(device, large):
    path, expected = large
    proto, _, tensor = files.open_model(path)
    assert [each.name for each in proto.graph.initializer if each.external_data] == ["w"]
    whole = {each.name: each for each in onnx.load(path).graph.initializer}
    for each in proto.graph.initializer:
        assert np.array_equal(tensor(each), onnx.numpy_helper.to_array(whole.pop(each.name)))
    assert not whole and files.data_files(path) == set()
    with sl.load_onnx(path, device) as graph:
        path.write_bytes(b"")
        np.testing.assert_allclose(graph.run({"x": np.zeros(1)})["y"], expected, 0, 1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data + b"\x3a\xff",
        lambda data: b"\xff" * len(data),
        lambda data: bytes(len(data)),
        lambda data: b"text " * len(data),
    ],
)
def test_a_large_file_that_is_damaged_is_named(large, damage):
    path, _ = large
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(sl.Error, match=r"model\.onnx.*cut short"):
        files.open_model(path)


def test_all_that_is_unsupported_is_listed_at_once(device):
    model = model_of("""(float[1, 1, 4, 4] x, int16[2] shorts)
    => (float[?] y, float[?] z) {
        a = ImageDecoder(x)  b = custom.Thing(a)  c = Relu<slope = 2.0>(b)
        d = Resize<mode = "sinc">(c, "", x)  e = Cast<to = 17>(d)
        y = Relu(e)  z = Transpose<perm = [0]>(x)
    }""")
    before = device.stats.weight_bytes
    lines = refusal(model, device).splitlines()[1:]
    causes = ["ImageDecoder", "custom.Thing", "`slope`", "sinc", "`to` = 17", "int16", "`perm`"]
    assert [sum(cause in line for line in lines) for cause in causes] == [1] * len(lines), lines
    assert device.stats.weight_bytes == before


@pytest.mark.parametrize(
    ("body", "opset", "cause"),
    [
        ("y = Add(x, x)", 6, "opset 6 is too old"),
        ("y = Relu(x)", 99, "opset 99 is past"),
        ("y = Gelu(x)", 17, "opset 17 has no such op"),
        ("y = Softmax<axis = 1.5>(x)", 18, "`axis` must be of type INT"),
        ("y = Concat(x, x)", 18, "lacks `axis`"),
        ("y = Add(x)", 18, "lacks an input"),
        ("y = Add(x, nowhere)", 18, "no node computes `nowhere`"),
        ("a = Relu(y) y = Relu(a)", 18, "in a circle"),
        ("y = MatMul(x, x)", 18, "inner dimensions"),
    ],
)
def test_a_malformed_node_is_refused(device, body, opset, cause):
    model = model_of(f"(float[2, 3] x) => (float[2, 3] y) {{ {body} }}", opset)
    assert cause in refusal(model, device)


def test_bad_arguments(device, path):
    assert "f32, f16" in refusal(path, device, precision="int8")
    assert "takes a path" in refusal(b"model", device)
    assert "sl.Device" in refusal(path, "vulkan")


def test_the_docs_list_every_op():
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text("utf-8")
    rows = page.partition("| kind | ops |")[2].partition("\n\n")[0]
    assert set(" ".join(re.findall(r"\| ([\w ]+) \|$", rows, re.M)).split()) == {
        *(op for op in table.MAPPINGS if "." not in op),
        "Constant",
    }


def test_the_docs_name_every_op_of_onnx_runtime():
    page = (Path(__file__).parents[3] / "docs" / "onnx-transformers.md").read_text("utf-8")
    names = {op.rpartition(".")[2] for op in table.MAPPINGS if "." in op}
    assert names <= set(re.findall(r"\w+", page))


def test_run_takes_files_and_shapes(path, capsys, monkeypatch):
    monkeypatch.chdir(path.parent)
    np.save("x.npy", np.eye(3, dtype=np.float32))
    np.save("b.npy", np.ones((3, 1), np.float32))
    assert main(["run", "model.onnx", "b=b.npy", "x.npy", "-o", "out.npz", "--plan"]) == 0
    np.testing.assert_array_equal(np.load("out.npz")["y"], WEIGHT + 1)
    printed = capsys.readouterr().out
    assert "y: float32[3, 4] from 1 to 12" in printed and "matmul" in printed
    assert main(["run", "model.onnx", "5x3", "--profile", "--precision", "f16"]) == 0
    printed = capsys.readouterr().out
    assert "y: float32[5, 4]" in printed and "total" in printed and "f16[5, 4]" in printed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "`x` has the dynamic shape [N, 3]"),
        (["xx=1x3"], "no input `xx`"),
        (["x=1x3", "x=1x3"], "given twice"),
        (["1x3", "1x1", "2"], "one input too many"),
        (["1x4"], "must have [N, 3]"),
        (["absent.npy"], "absent.npy: cannot read"),
    ],
)
def test_run_explains_bad_inputs(path, capsys, words, cause):
    assert main(["run", str(path), *words]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "words", [["both.npz"], ["unnamed.NPZ"], ["X.NPY", "b=both.npz"], ["b=one.npz", "x=X.NPY"]]
)
def test_run_takes_archives_and_capital_suffixes(path, monkeypatch, words):
    monkeypatch.chdir(path.parent)
    x, b = np.eye(3, dtype=np.float32), np.full((3, 1), 2, np.float32)
    np.savez("both.npz", b=b, x=x)
    np.savez_compressed("one.npz", other=b)
    with open("unnamed.NPZ", "wb") as archive, open("X.NPY", "wb") as array:
        np.savez(archive, x, b)
        np.save(array, x)
    assert main(["run", "model.onnx", *words, "-o", "out.npz"]) == 0
    np.testing.assert_array_equal(np.load("out.npz")["y"], WEIGHT + 2)


@pytest.mark.parametrize("output", ["model.onnx", "weights.bin", "x.npy", "b.npz", "link.npz"])
def test_run_does_not_write_over_what_it_reads(path, monkeypatch, capsys, output):
    monkeypatch.chdir(path.parent)
    np.save("x.npy", np.eye(3, dtype=np.float32))
    np.savez("b.npz", b=np.ones((3, 1), np.float32))
    Path("link.npz").symlink_to(path)
    before = Path(output).read_bytes()
    assert main(["run", str(path), "x=x.npy", "b.npz", "-o", output]) == 1
    assert "would be lost" in capsys.readouterr().err
    assert Path(output).read_bytes() == before
