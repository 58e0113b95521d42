"""Compiled models in real Chromium, on a device with WebGPU's default limits and no feature."""

import shutil
from types import SimpleNamespace

import compiled_cases
import numpy as np
import pytest
from compiled_page import assert_agree, export_table, need_chromium, open_models
from export_harness import DRIVERS, run, tool

import shaderloom as sl

pytestmark = pytest.mark.browser

#: Each test gets a new model, and must leave nothing on the device once that is destroyed.
WITH_MODEL = """
  const { load } = await import("./cases/model.js");
  const model = await load(gpu);
  const result = await (async () => { %s })().finally(() => model.destroy());
  await gpu.queue.onSubmittedWorkDone();
  if (gpu.live.size) throw new Error(`leaked: ${[...gpu.live].map(({ label }) => label)}`);
  return result;
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory, open_device):
    need_chromium()
    folder = tmp_path_factory.mktemp("models")
    with open_device("wgpu") as device:
        cases = compiled_cases.build(device)
        sl.export(cases.methods, folder / "cases", to="js", state=cases.state)
        loaded = {name: tensor.numpy() for name, tensor in cases.state.items()}
        expected = cases.expected()
        left = {name: tensor.numpy() for name, tensor in cases.state.items()}

        export_table(device, np.ones((4, 4), np.float32), folder / "fixed")

        halves = sl.Graph(device)
        halves.output("y", sl.ops.exp(halves.input("x", ("N",), "f16")))
        halves.export(folder / "halves", to="js", profile="apple_m1")
    runs = cases.runs
    return SimpleNamespace(folder=folder, runs=runs, expected=expected, loaded=loaded, left=left)


@pytest.fixture(scope="module")
def in_page(built):
    with open_models(built.folder) as evaluate:
        yield evaluate


@pytest.fixture
def with_model(in_page):
    return lambda body, **values: in_page(WITH_MODEL % body, **values)


def runs_of(built, *methods):
    pairs = [pair for pair in zip(built.runs, built.expected, strict=True) if pair[0][0] in methods]
    return [run for run, _ in pairs], [outputs for _, outputs in pairs]


def test_overlapping_runs_agree_with_python_in_the_order_of_their_calls(built, with_model):
    body = """
      const pending = runs.map(([method, inputs]) => {
        const result = model.run(method, inputs);
        for (const input of Object.values(inputs)) input.data?.fill(0);
        return result;
      });
      const states = ["keys", "values"].map((name) => model.getState(name));
      return [await Promise.all(pending), await Promise.all(states)];
    """
    got, (keys, values) = with_model(body, runs=built.runs)
    assert_agree(got, built.expected)
    assert_agree([{"k": keys, "v": values}], [{"k": built.left["keys"], "v": built.left["values"]}])


def test_runs_share_the_pages_encoder_while_their_memory_grows(built, with_model):
    body = """
      const encoder = gpu.createCommandEncoder();
      const encoded = runs.map((run) => model.encode(encoder, ...run, { outputs: "host" }));
      const between = await model.run(...runs[1]);
      gpu.queue.submit([encoder.finish()]);
      return [await Promise.all(encoded.map(({ finish }) => finish())), between];
    """
    got, between = with_model(body, runs=built.runs)
    assert_agree([*got, between], [*built.expected, built.expected[1]])


def test_a_prepared_run_is_one_submit_and_builds_nothing(built, with_model):
    body = """
      await model.prepare("image", { x: runs[1][1].x.shape });
      const counts = [];
      const count = async (owner, name, run) =>
        counts.push((await calls(owner, name, () => model.run(...run))).length);
      await count(gpu, "createComputePipelineAsync", runs[1]);
      await count(gpu, "createBindGroup", runs[1]);
      await count(gpu.queue, "submit", runs[1]);
      await count(gpu, "createComputePipeline", runs[0]);
      const before = [...gpu.live];
      await model.run(...runs[0]);
      await model.run(...runs[1]);
      return [counts, before.every((resource) => gpu.live.has(resource))];
    """
    assert with_model(body, runs=runs_of(built, "image")[0]) == [[0, 0, 1, 0], True]


def test_buffers_go_in_and_come_out(built, with_model):
    body = """
      const [x, mine] = [toGpu(runs[0][1].x), toGpu({ data: new Float32Array(16) }).data];
      const first = await model.run("image", { x }, { outputs: { map: "gpu", mean: mine } });
      const second = await model.run(...runs[1], { outputs: { map: "gpu" } });
      const encoder = gpu.createCommandEncoder();
      const { outputs, finish } = model.encode(encoder, "image", { x });
      const chained = { x: { data: outputs.mean.data, shape: [2, 1, 6] } };
      const next = model.encode(encoder, "textured", chained, { outputs: "host" });
      gpu.queue.submit([encoder.finish()]);
      const [{ y }] = await Promise.all([next.finish(), finish()]);
      for (const { data } of [x, outputs.map, outputs.mean]) data.destroy();
      const own = first.mean.data === mine;
      [first.map, first.mean] = [await toHost(first.map), await toHost(first.mean)];
      return [[first, { ...second, map: await toHost(second.map) }, { y }], own];
    """
    runs, expected = runs_of(built, "image")
    got, own = with_model(body, runs=runs)
    y = np.exp(expected[0]["mean"][0, :12].reshape(2, 1, 6)) + built.loaded["memory"]
    assert_agree(got, [*expected[:2], {"y": y}])
    assert own


@pytest.mark.parametrize("batch", [1, "N"])
def test_a_weight_is_prepacked_once_and_freed_if_it_can_be(built, in_page, open_device, rng, batch):
    body = """
      const model = await (await import(`./packs${batch}/model.js`)).load(gpu);
      await failure(model.encode(gpu.createCommandEncoder(), { x }, { outputs: "host" }).finish);
      let outputs;
      const run = async () => (outputs = await model.run({ x }));
      const submits = await calls(gpu.queue, "submit", run);
      const labels = [...gpu.live].map(({ label }) => label);
      model.destroy();
      return [outputs, submits.length, labels, gpu.live.size];
    """
    x = rng.random((1, 4, 5, 6), np.float32)
    with open_device("wgpu") as device:
        # Two kernels want this weight in two forms, so neither can be stored.
        graph = sl.Graph(device)
        images = graph.input("x", (batch, 4, 5, 6))
        weight = graph.weight(rng.random((4, 1, 3, 3), np.float32))
        graph.output("a", sl.ops.conv2d(images, weight, groups=4, variant="*depthwise*last_vector"))
        graph.output("b", sl.ops.conv2d(images[:, :1], weight, variant="*tiled*last_no*32x32x32"))
        graph.export(built.folder / f"packs{batch}", to="js", profile="webgpu")
        expected = graph.run({"x": x})
    outputs, submits, labels, leaked = in_page(body, batch=batch, x=x)
    assert_agree([outputs], [expected])
    assert sum(label.startswith("weight.0 ") for label in labels) == 2
    assert (submits, "weight.0" in labels, leaked) == (1, batch == "N", 0)


def test_state_is_replaced_resized_and_reset(built, with_model, rng):
    body = """
      for (const run of runs) await model.run(...run);
      const [, grown] = await Promise.all([
        model.setState("memory", memory), model.run("textured", { x }),
      ]);
      const refusals = [
        await failure(() => model.setState("memory", { data: Array(10).fill(0), shape: [2, 5] })),
        await failure(() => model.getState("weight.0")),
      ];
      const ones = toGpu({ data: new Float32Array(256).fill(1) });
      await model.setState("values", ones);
      ones.data.destroy();
      const [set, reset] = [{}, {}];
      for (const name of ["memory", "values"]) set[name] = await model.getState(name);
      await model.resetState();
      for (const name of ["keys", "values", "memory"]) reset[name] = await model.getState(name);
      return [[grown, set, reset, await model.run("textured", { x })], refusals];
    """
    memory, x = rng.random((50, 6), np.float32), rng.random((2, 1, 6), np.float32)
    got, refusals = with_model(body, runs=runs_of(built, "prefill")[0], memory=memory, x=x)
    replaced = {"memory": memory, "values": np.ones_like(built.loaded["values"])}
    sums = [{"y": np.exp(x) + each} for each in (memory, built.loaded["memory"])]
    assert_agree(got, [sums[0], replaced, built.loaded, sums[1]])
    assert refusals[0] == "state `memory` has the shape [2, 5] and must have [M, 6]"
    assert "there is no state `weight.0`" in refusals[1]


def test_narrow_dtypes_and_stored_textures(built, in_page, open_device, rng):
    body = """
      const model = await (await import("./narrow/model.js")).load(gpu);
      const inputs = { bytes, brain, mask: { data: [true, false, true] } };
      const results = [await model.run(inputs)];
      const state = await model.getState("texels");
      await model.setState("texels", { ...state, data: state.data.map((value) => 2 * value) });
      results.push(await model.run(inputs));
      await model.resetState();
      results.push(await model.run(inputs));
      const refusal = await failure(() => model.run({ ...inputs, mask: { data: [0, 2, 1] } }));
      model.destroy();
      return [results, refusal];
    """
    texels, small = rng.random((2, 5, 3), np.float32), np.array([-128, 5, 127], np.int8)
    reals = np.array([1.5, -2, 0.25], np.float32)
    with open_device("wgpu") as device:
        graph, state = sl.Graph(device), device.tensor(texels, layout="texture_width")
        dtypes = {"bytes": "i8", "brain": "bf16", "mask": "bool"}
        for name, dtype in dtypes.items():
            graph.output(name, graph.input(name, (3,), dtype))
        graph.output("sum", graph.state(state) + graph.weight(texels, layout="texture_width"))
        graph.export(built.folder / "narrow", to="js", state={"texels": state}, profile="webgpu")
    bits = (reals.view(np.uint32) >> 16).astype(np.uint16)
    results, refusal = in_page(body, bytes=small, brain=bits)
    same = {"bytes": small, "brain": bits, "mask": np.array([True, False, True])}
    assert_agree(results, [same | {"sum": times * texels} for times in (2, 3, 2)])
    assert refusal == "element 1 of `mask` is 2, which bool cannot hold"


WRONG_CALLS = {
    "({ ids })": "name the method first",
    '("lookp", { ids })': "there is no method `lookp`: use [image,",
    '("lookup")': "give the inputs as an object",
    '("lookup", {})': "`ids` must be {data, shape}, not undefined",
    '("lookup", { ids: ids.data })': "must be {data, shape}, not Int32Array",
    '("lookup", { ids, id: ids })': "there is no input `id`: use [ids]",
    '("lookup", { ids: { data: [1] } })': "`ids` needs a `shape` of whole numbers",
    '("lookup", { ids: { data: [1], shape: [1, -1] } })': "whole numbers, not [1, -1]",
    '("lookup", { ids: { data: [1], shape: [1] } })': "has rank 1, as [1], and must have rank 2",
    '("lookup", { ids: { ...ids, shape: [2, 2] } })': "has 4 elements, not 2",
    '("lookup", { ids: { ...ids, data: Float32Array.of(1, 2) } })': "Int32Array, not Float32Array",
    '("lookup", { ids: { ...ids, data: [1, 2.5] } })': "element 1 of `ids` is 2.5",
    '("lookup", { ids: { ...ids, data: BigInt64Array.of(1n, 2n ** 32n) } })': "i32 cannot hold",
    '("lookup", { ids: { data: small, shape: [1, 9] } })': "COPY_SRC usage and 36 bytes",
    '("lookup", { ids: { ...ids, data: gone } })': "destroyed",
    '("lookup", { ids }, { output: "gpu" })': "there is no option `output`",
    '("lookup", { ids }, { outputs: { byte: "gpu" } })': "there is no output `byte`",
    '("lookup", { ids }, { outputs: "cpu" })': "not to cpu",
    """("lookup", { ids }, { outputs: { 'rows/"0"': small } })""": "COPY_DST usage and 32 bytes",
    '("image", { x: { data: Array(3).fill(0), shape: [1, 3, 1, 1] } })': "must have [N, 4, H, W]",
    '("image", { x: { data: Array(4), shape: [1, 4, 1, 1] } })': "is undefined, which f32 cannot",
    '("sequence", { x, skip: 0.5, gain: 1 })': "the scalar `skip` must be a whole number",
    '("sequence", { x, skip: 0 })': "the scalar `gain` must be a number",
    '("imported", { x: { ...x, shape: [4, 4] }, sizes: { data: small } })': "not a GPUBuffer",
    '("lookup", { ids: { ...ids, data: [1, 99] } })': compiled_cases.FAULTY[1],
}


def test_a_wrong_call_is_refused_and_harms_no_other(built, with_model):
    body = """
      const ids = { data: Int32Array.of(1, 2), shape: [1, 2] };
      const x = { data: new Float32Array(16), shape: [1, 1, 16] };
      const [small, gone] = [toGpu(ids).data, toGpu(ids).data];
      gone.destroy();
      const failures = [%s].map(failure);
      const after = model.run(...run);
      const past = await failure(() => model.prepare("image", { x: [1, 4, 4096, 4096] }));
      return [await Promise.all(failures), await after, past];
    """.replace("%s", ", ".join(f"() => model.run{call}" for call in WRONG_CALLS))
    ((_, feeds), *_), expected = runs_of(built, "lookup")
    wide = {"ids": feeds["ids"].astype(np.int64)}
    failures, after, past = with_model(body, run=["lookup", wide])
    for (call, part), message in zip(WRONG_CALLS.items(), failures, strict=True):
        assert part in (message or ""), call
    assert_agree([after], expected[:1])
    assert "past max_binding_bytes = 134217728" in past


def test_an_encoder_that_never_ran_gives_an_error_and_a_fault_is_thrown(built, with_model):
    body = """
      const dropped = model.encode(gpu.createCommandEncoder(), ...run, { outputs: "host" });
      const encoder = gpu.createCommandEncoder();
      const [bad, good] = [faulty, run].map((run) =>
        model.encode(encoder, ...run, { outputs: "host" }));
      gpu.queue.submit([encoder.finish()]);
      return [await failure(dropped.finish), await failure(bad.finish), await good.finish()];
    """
    runs, expected = runs_of(built, "lookup")
    dropped, fault, good = with_model(body, run=runs[0], faulty=compiled_cases.FAULTY[0])
    assert "the commands never ran" in dropped and compiled_cases.FAULTY[1] in fault
    assert_agree([good], expected[:1])


def test_running_out_of_memory_is_an_error_and_the_model_goes_on(built, with_model):
    body = """
      // As when memory runs out, the buffer is invalid and the out-of-memory scope has the error.
      let failed = false;
      const create = (real, wanted) => {
        if (!wanted.label) return real(wanted);
        failed = true;
        return real({ ...wanted, usage: 0 });
      };
      const filters = [];
      const push = (real, filter) => real(filters[filters.push(filter) - 1]);
      const pop = (real) => {
        const [error, isMemory] = [real(), filters.pop() === "out-of-memory"];
        if (!isMemory || !failed) return error;
        failed = false;
        return new GPUOutOfMemoryError("no room");
      };
      await model.run(...runs[0]);
      const messages = [];
      const starved = async () => {
        messages.push(await failure(() => model.run(...runs[1])));
        messages.push(await failure(() => load(gpu)));
        messages.push(await failure(() => model.setState("memory", { data: [], shape: [0, 6] })));
      };
      await calls(gpu, "pushErrorScope", () =>
        calls(gpu, "popErrorScope", () => calls(gpu, "createBuffer", starved, create), pop), push);
      const after = [await model.run(...runs[1]), { memory: await model.getState("memory") }];
      return [messages, after];
    """
    runs, expected = runs_of(built, "image")
    messages, after = with_model(body, runs=runs)
    assert messages == ["the GPU is out of memory: no room"] * 3
    assert_agree(after, [expected[1], {"memory": built.loaded["memory"]}])


def test_a_lost_device_and_a_destroyed_model_say_so(built, in_page):
    body = """
      const { load } = await import("./cases/model.js");
      const own = await openDevice();
      const [model, other] = [await load(own), await load(own)];
      const waiting = failure(() => other.run(...run));
      other.destroy();
      const encoder = own.createCommandEncoder();
      const encoded = model.encode(encoder, ...run);
      own.queue.submit([encoder.finish()]);
      await waiting;
      const running = failure(() => model.run(...run, { outputs: "gpu" }));
      own.destroy();
      const lost = [encoded.finish, () => model.run(...run), () => load(own)].map(failure);
      return [await waiting, await Promise.all([running, ...lost])];
    """
    destroyed, lost = in_page(body, run=runs_of(built, "lookup")[0][0])
    assert destroyed == "the model was destroyed"
    assert all(message.startswith("the GPU device was lost") for message in lost), lost


def test_a_device_that_cannot_run_the_model_is_refused(in_page):
    body = """
      const [halves, cases] = [await import("./halves/model.js"), await import("./cases/model.js")];
      const [own, messages] = [await openDevice(), []];
      const attempt = (on) => async () => messages.push(await failure(() => cases.load(on)));
      const fetched = await calls(globalThis, "fetch", async () =>
        messages.push(await failure(() => halves.load(gpu))));
      await attempt(navigator.gpu)();
      Object.defineProperty(own, "adapterInfo", { value: { description: "llvmpipe" } });
      await calls(own, "createShaderModule", attempt(own), (create, { code }) =>
        create({ code: code.replace("i >= end", "i >= 65535") }));
      const broken = async () => { throw new Error("too many registers"); };
      const lone = await openDevice();
      await calls(lone, "createComputePipelineAsync", attempt(lone), broken);
      return [messages, fetched.length, own.live.size + lone.live.size];
    """
    messages, fetched, leaked = in_page(body)
    parts = ["lacks `shader-f16`", "takes a GPUDevice", "ends long loops", ": too many registers"]
    assert all(part in message for part, message in zip(parts, messages, strict=True)), messages
    assert (fetched, leaked) == (0, 0)


def test_the_declarations_catch_mistakes(built):
    use = shutil.copy(DRIVERS / "compiled_types.mts", built.folder)
    run(tool("tsc"), "--noEmit", "--strict", "--module", "nodenext", "--target", "esnext", use)
