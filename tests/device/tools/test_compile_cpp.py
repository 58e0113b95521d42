"""Compiled models on the C++ executor, built by the CMake function with the sanitizers."""

import json
import shutil
import struct
import sys
from pathlib import Path
from typing import NamedTuple

import cpp_cases
import numpy as np
import onnx
import pytest
import safetensors.numpy
from compiled_cases import FAULTY
from cpp_host import PROGRAM, Failed, Host, InBuffer, Shaped, need_vulkan_headers
from export_harness import WARNINGS, run, tool
from onnx_fixtures import model_of, oracle

import shaderloom as sl
from shaderloom.runtime.loop_limit import cuts_loops

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cpp_host"), pytest.mark.timeout(1200)]

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
HOPS, TABLE = 20, 5_000_000


class Built(NamedTuple):
    folder: Path
    cases: Path  # the weights of each model
    fixed: Path


def blur():
    weight = np.random.default_rng(0).standard_normal((32, 32, 3, 3)).astype(np.float32) / 17
    text = "(float[1, 32, 12, 12] x) => (float[1, 32, 12, 12] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    return model_of(text, w=weight)


def hops():
    """Its table is larger than all the staging pages, and its work than one submission."""
    nodes = "\n".join(f"at{n + 1} = Gather(table, at{n})" for n in range(HOPS))
    table = np.random.default_rng(0).integers(0, TABLE, TABLE, np.int32)
    return model_of(f"(int32[2000] at0) => (int32[2000] at{HOPS}) {{ {nodes} }}", table=table)


@pytest.fixture(scope="module")
def python():
    with sl.Device("vulkan", adapter=0) as device:
        if cuts_loops(device.context.backend):
            pytest.skip("the executor refuses this release of lavapipe")
        if "f16" not in device.info.features:
            pytest.skip("the device has no f16")
        yield device


@pytest.fixture(scope="module")
def cases(python):
    """The runs, each with what Python gives."""
    built = cpp_cases.build(python)
    return [(*each, expected) for each, expected in zip(built.runs, built.expected(), strict=True)]


@pytest.fixture(scope="module")
def built(python, tmp_path_factory):
    need_vulkan_headers()
    cmake, _, _ = map(tool, ("cmake", "ninja", "c++"))
    root = tmp_path_factory.mktemp("cpp_host") / "a project"
    root.mkdir(exist_ok=True)
    for module in ("cpp_cases", "compiled_cases", "onnx_fixtures"):
        shutil.copy2(PROGRAM.with_name(f"{module}.py"), root)
    onnx.save(blur(), root / "blur.onnx")
    onnx.save(hops(), root / "hops.onnx")
    program = shutil.which("shaderloom", path=Path(sys.executable).parent) or tool("shaderloom")
    filters = ["--op", "checked_gather", "--dtype", "f32,i32", "--layout", "row_major"]
    run(program, "export", "--to", "cpp", "-o", root / "kernels", *filters)
    flags = " ".join(["-fno-exceptions", "-fno-rtti", *WARNINGS, *SANITIZERS])
    options = [f"-DSHADERLOOM={program}", f"-DSOURCES={root}", f"-DCMAKE_CXX_FLAGS={flags}"]
    run(cmake, "-S", PROGRAM, "-B", root / "build", "-G", "Ninja", *options)
    run(cmake, "--build", root / "build", "-j", 1)
    return Built(root / "build", *map(Path, (root / "build/weights.txt").read_text().splitlines()))


@pytest.fixture
def host(built):
    with Host(built.folder / "host") as started:
        yield started


@pytest.fixture
def model(host, built):
    host.open()
    host.load("cases", built.cases)
    return host


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        slack = {"float32": 1e-5, "float16": 4e-3}.get(array.dtype.name, 0)
        np.testing.assert_allclose(found[name], array, 0, slack, strict=True, err_msg=name)


def only(cases, *methods):
    return [case for case in cases if case[0] in methods]


def test_it_agrees_with_python_as_shapes_grow_and_shrink(host, built, python, cases):
    assert host.open() == python.info.features
    host.load("cases", built.cases)
    for _ in range(4):  # plans are made, bound to the grown buffers, recorded, and submitted again
        before = host.counts()
        for method, feeds, expected in cases:
            assert_same(host.run(method, feeds), expected)
        spent = host.counts() - before
        host.ask("reset")
    assert spent["QueueSubmit"] == len(cases)
    assert not {name for name in spent if name.startswith(("Create", "Allocate"))}


def test_a_prepared_run_builds_nothing_and_a_virtual_resize_binds_nothing(model, cases):
    (method, feeds, expected), (_, longer, _) = only(cases, "sequence")[2:4]
    shapes = model.prepare(method, longer | {"x": Shaped(longer["x"].shape)})
    assert shapes == {"y": (34, 3, 16), "positive": (3, 41, 16)}
    before = model.counts()
    model.run(method, longer)
    assert not (model.counts() - before).keys() & {"CmdDispatch", "CreateComputePipelines"}
    before = model.counts()
    assert_same(model.run(method, feeds), expected)
    assert not (model.counts() - before).keys() & {"CreateBuffer", "AllocateDescriptorSets"}


def test_old_plans_are_dropped(model):
    def buffers_after(lengths):
        for length in lengths:
            ids = np.arange(length, dtype=np.int32)[None] % 20
            np.testing.assert_array_equal(model.run("lookup", {"ids": ids})["bytes"], ids)
        return len(model.buffers())

    assert buffers_after(range(200, 160, -1)) >= buffers_after(range(160, 100, -1))


def test_a_model_of_fixed_shapes_is_ready_once_loaded(host, built, python, rng):
    host.open()
    host.load("fixed", built.fixed)
    if python.info.kind == "cpu":  # the table and the prepacked filters, less the filters as stored
        assert sum(size >= 32 * 32 * 9 * 4 for size in host.buffers()) == 2
    x = rng.standard_normal((1, 32, 12, 12), np.float32)
    at = rng.integers(0, TABLE, 2000, np.int32)
    before = host.counts()
    found = host.run("blur", {"x": x})["y"]
    np.testing.assert_allclose(found, oracle(blur())({"x": x})["y"], 0, 1e-4)
    assert_same(host.run("hops", {"at0": at}), oracle(hops())({"at0": at}))
    spent = host.counts() - before
    assert not spent.keys() & {"CmdDispatch", "CreateComputePipelines"}
    assert spent["QueueSubmit"] > 2 or python.info.kind != "cpu"  # a GPU gets more at once
    assert before["AllocateMemory"] < 10


def test_host_data_is_converted(model, rng):
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 65519.9, 65520, 1e300, 2**-24, 2**-25, 3 * 2**-25]
    edges += [1 + 2**-11, 1 + 3 * 2**-11, 2**-14 - 2**-26, 2 - 2**-12, 1e-300]
    x = np.append(edges, rng.standard_normal(1008) * 10 ** rng.uniform(-8, 5, 1008))
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16).reshape(-1, 32)
    assert model.run("half", {"x": x.reshape(-1, 32)})["same"].tobytes() == expected.tobytes()
    for dtype in (np.int64, np.uint8, bool):
        found = model.run("lookup", {"ids": np.array([[0, 1]], dtype)})
        assert found["bytes"].tolist() == [[0, 1]]


def test_state_is_read_replaced_and_reset(model, cases, rng):
    first = {name: model.read(name) for name in ("keys", "values", "memory", "picture")}
    assert not first["keys"].any() and first["values"].all()
    for method, feeds, _ in only(cases, "prefill", "decode"):
        model.run(method, feeds)
    assert model.read("keys")[0, :, 0, 0].nonzero()[0].tolist() == list(range(2, 19))

    x, by = np.zeros((2, 1, 6), np.float32), {"by": np.float32([1])}
    assert_same(model.run("shifted", by), {"y??/": first["picture"] + 1})
    for count in (40, 1):
        memory, picture = (rng.random((count, *shape), np.float32) for shape in [(6,), (5, 3, 2)])
        model.write("memory", memory)
        model.write("picture", picture)
        assert_same(model.run("textured", {"x": x}), {"y": x + 1 + memory})
        assert_same(model.run("shifted", by), {"y??/": picture + 1})
        np.testing.assert_array_equal(model.read("picture"), picture, strict=True)

    with pytest.raises(Failed, match=r"input: state `memory` has the shape \[2, 5\] and must"):
        model.write("memory", np.zeros((2, 5), np.float32))
    with pytest.raises(Failed, match=r"no state tensor `weight.0`: use `keys`, `memory`"):
        model.read("weight.0")
    model.ask("reset")
    assert_same({name: model.read(name) for name in first}, first)


def test_runs_recorded_for_an_engine_are_in_flight_together(host, built, python, cases):
    assert host.open("wanted") == python.info.features
    host.load("cases", built.cases.read_bytes())
    runs = [*cases, (*FAULTY[0], None), *only(cases, "lookup")]
    for index, (method, feeds, expected) in enumerate(runs):
        own = index % 2 and expected  # every other run reads and writes the engine's buffer
        held = {name: InBuffer(feeds[name]) for name in {"x", "ids"} & feeds.keys() if own}
        targets = {name: 4 * expected[name].size for name in list(own or ())[:1]}
        host.send("record", method, feeds | held, targets)
        if index % 3 == 0:
            host.ask("end")
    host.ask("drop")
    host.ask("submit")
    for index, (_, _, expected) in enumerate(runs):
        if expected:
            assert_same(host.results(index), expected)
        else:
            with pytest.raises(Failed, match=f"fault: {FAULTY[1]}"):
                host.results(index)


def test_a_run_and_a_recording_keep_their_own_params(host, built, cases):
    host.open("wanted")
    host.load("cases", built.cases)
    (method, short, of_short), (_, long, of_long) = only(cases, "sequence")[2:4]
    host.run(method, long)
    host.send("record", method, short)
    assert_same(host.run(method, long | {"x": InBuffer(long["x"])}, {"y": 1 << 14}), of_long)
    host.ask("submit")
    assert_same(host.results(0), of_short)
    assert_same(host.run(method, long), of_long)
    with pytest.raises(Failed, match=r"output `y` has the shape \[34, 3, 16\], which takes 6528"):
        host.run(method, long, {"y": 6524})
    with pytest.raises(Failed, match="there is no output `z`: use `y`, `positive`"):
        host.run(method, long, {"z": 16})
    method, feeds, _ = only(cases, "imported")[0]
    with pytest.raises(Failed, match="`sizes` decides shapes, so its elements must be given on"):
        host.run(method, feeds | {"sizes": InBuffer(feeds["sizes"])})


def test_only_what_an_engine_enabled_is_used(host, built, cases):
    assert host.open("merged") >= {"f16", "int16"}
    host.load("cases", built.cases)
    method, feeds, expected = only(cases, "half")[0]
    assert_same(host.run(method, feeds), expected)
    host.close()

    assert not host.open("none") & {"f16", "int8", "cooperative_matrix"}
    host.load("cases", built.cases)
    with pytest.raises(Failed, match=r"refused: half: (?s:.*)the device lacks f16"):
        host.run(method, feeds)
    for method, feeds, expected in only(cases, "image", "sequence"):
        assert_same(host.run(method, feeds), expected)


def test_wrong_inputs_and_faults_leave_the_model_usable(model, cases):
    method, feeds, expected = only(cases, "sequence")[0]
    x, ids = feeds["x"], np.array([[1]])
    for name, given, message in [
        ("sequenze", feeds, "input: there is no method `sequenze`: use `image`, `sequence`"),
        (method, feeds | {"z": x}, "sequence: there is no input `z`: use `x`, `skip`, `gain`"),
        (method, {"skip": 1, "gain": 1}, "input `x` is missing"),
        (method, {"x": x, "gain": 1}, "scalar `skip` is missing"),
        (method, feeds | {"x": 1.0}, "input `x` is a tensor"),
        (method, feeds | {"skip": x}, "scalar `skip` takes one number"),
        (method, feeds | {"skip": 1.5}, "`skip` must be a whole number that fits i32, not 1.5"),
        (method, feeds | {"skip": float("nan")}, "`skip` must be a whole number"),
        (method, feeds | {"x": x[0]}, "refused: sequence: input `x` has rank 2"),
        (method, feeds | {"x": x[..., :3]}, r"`x` has the shape \[2, 5, 3\] and must have"),
        (method, feeds | {"x": Shaped((2, 6, 16), x)}, "and was given 160 elements"),
        (method, feeds | {"x": Shaped((-2, -5, 16), x)}, "negative or too large"),
        (method, feeds | {"x": Shaped((2**62, 2**62, 16), x)}, "negative or too large"),
        (method, feeds | {"x": Shaped(x.shape)}, "`x` has a shape and no data"),
        (method, feeds | {"x": x.astype(np.int32)}, "`x` is f32, and was given whole numbers"),
        ("lookup", {"ids": ids * 1.0}, "`ids` is i32, and was given floats"),
        ("lookup", {"ids": ids << 32}, "`ids` is i32, and has an element that is out of its range"),
        (*FAULTY[0], f"fault: {FAULTY[1]}"),
    ]:
        with pytest.raises(Failed, match=message):
            model.run(name, given)
    assert_same(model.run(method, feeds), expected)
    method, feeds, expected = only(cases, "lookup")[0]
    assert_same(model.run(method, feeds), expected)


def test_bad_weights_are_told_apart(host, built, cases, tmp_path):
    good = built.cases.read_bytes()
    end = 8 + struct.unpack_from("<Q", good)[0]
    header, tensors = json.loads(good[8:end]), safetensors.numpy.load(good)
    stamp = header["__metadata__"]["shaderloom"]

    def headed(text):
        return struct.pack("<Q", len(text)) + text.encode() + good[end:]

    def changed(name, value):
        return headed(json.dumps(header | {name: value}))

    host.open()
    for data, message in [
        (b"", "cut short at 0 bytes"),
        (good[:100], "cut short at 100 bytes"),
        (good[:-1], "cut short"),
        (good[:-1] + bytes([good[-1] ^ 1]), "is damaged: `.*` has the wrong checksum"),
        (headed(good[8:200].decode()), "is damaged: the header is not valid"),
        (headed("[1]"), "the header is not valid"),
        (changed("values", {}), "is damaged: it has no `values`"),
        (changed("values", {"data_offsets": [0, 4]}), "`values` has the wrong length"),
        (changed("values", {"data_offsets": "0"}), "`values` has the wrong length"),
        (changed("__metadata__", {"shaderloom": f"9{stamp}"}), "in a newer format"),
        (changed("__metadata__", {"shaderloom": f"{stamp}0"}), "weights of another model"),
        (safetensors.numpy.save({"w": np.ones(3)}), "is not from `shaderloom compile`"),
        (b"\n<!DOCTYPE html><title>404</title>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "is a Git LFS pointer"),
        (struct.pack("<Q", 2**63) + good[8:], "has a header past the limit"),
    ]:
        (path := tmp_path / "bad.safetensors").write_bytes(data)
        for weights, subject in ((data, "the weights' data"), (path, r".*bad\.safetensors")):
            with pytest.raises(Failed, match=f"weights: {subject} .*{message}"):
                host.load("cases", weights)
    for path, message in [(tmp_path / "none", "cannot be opened"), (built.fixed, "another model")]:
        with pytest.raises(Failed, match=message):
            host.load("cases", path)
    assert not host.buffers()

    host.load("cases", safetensors.numpy.save({"added": np.ones(3), **tensors}))
    assert_same(host.run(*cases[0][:2]), cases[0][2])


def test_any_call_may_run_out_of_memory(model, built, cases):
    """Each of Vulkan's calls in turn fails once, in a load and in runs that resize."""
    weights, refusals = built.cases.read_bytes(), 0
    runs = [*only(cases, "textured")[:2], *only(cases, "lookup")[:1] * 2]
    for doomed in range(1000):
        model.ask("doom", "*", doomed, "memory")
        for attempt in (None, *runs):
            for _ in range(2):
                try:
                    if attempt:
                        assert_same(model.run(*attempt[:2]), attempt[2])
                    else:
                        model.load("cases", weights)
                    break
                except Failed as error:
                    assert str(error).startswith("out_of_memory: Vulkan: there is not enough")
                    refusals += 1
            else:
                pytest.fail(f"call {doomed} failed once, and left the model unusable")
        if int(model.ask("doom", "", -1, "")[0]) >= 0:
            break
    assert 50 < refusals <= doomed < 999


@pytest.mark.parametrize("call", ["QueueSubmit", "WaitForFences"])
def test_a_lost_device_stays_lost(model, cases, call):
    method, feeds, _ = only(cases, "lookup")[0]
    model.ask("doom", call, 0, "lost")
    for attempt in (lambda: model.run(method, feeds),) * 2 + (lambda: model.ask("reset"),):
        with pytest.raises(Failed, match=r"device_lost: .* Open a new device"):
            attempt()


def test_opening(host):
    with pytest.raises(Failed, match=r"unsupported: Vulkan: there is no adapter 99. Use 0 \("):
        host.open(99)
    host.open()
    cache = bytes.fromhex(host.ask("cache")[0])
    assert cache
    for given in (cache, cache[:-1], cache[:-1] + b"\x55"):
        host.close()
        host.open(cache=given)


def test_the_plans_of_a_per_op_export(host, rng):
    host.open()
    table, ids = rng.random((300_000, 4), np.float32), np.array([7, 299_999, 0], np.int32)
    with pytest.raises(Failed, match=f"fault: {FAULTY[1]}"):
        host.call("checked_gather", table[:5], ids)
    with pytest.raises(Failed, match=r"input: `.*` has no storage"):
        host.call("checked_gather", Shaped((5, 4)), ids)
    with pytest.raises(Failed, match="takes 80 bytes, not 16"):
        host.call("checked_gather", Shaped((5, 4), table[0]), ids)
    with pytest.raises(Failed, match="refused: there is no op"):
        host.call("gather_nothing", ids)
    (found,) = host.call("checked_gather", table, ids).values()
    np.testing.assert_array_equal(found, table[ids], strict=True)


def test_a_build_exports_again_when_it_must_and_compiles_only_what_changed(built):
    listed = (built.folder / "cases_export.d").read_text()
    assert "compiled_cases.py" in listed and "matmul.yaml" in listed and "numpy/" not in listed
    (built.folder.parent / "blur.onnx").touch()
    log = run("cmake", "--build", built.folder, "--target", "fixed-model")
    assert "Exporting fixed-model" in log and "Building" not in log
