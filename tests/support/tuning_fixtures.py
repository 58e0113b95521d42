"""A small library to tune, and a timer and a clock that tests control."""

from fnmatch import fnmatchcase

import pytest

from shaderloom.tools.tune import timing

SPEC = """
op: twice
inputs: {x: "R, C"}
outputs: {y: "R, C"}
attrs: {by: {type: f32, default: 2.0}}
reference: reference.py:twice
kernels:
  plain:
    template: plain.wgsl.j2
    score: 1
  tiled:
    template: tiled.wgsl.j2
    axes:
      tile: [{threads: 32, items: 1}]
    tune:
      tile: {threads: [32, 64], items: [1, 2, 3, 4, 5, 6]}
    exclude: tile.threads == 64 and tile.items > 2
    when: C % 2 == 0
    workgroup: tile.threads
    grid: ceil_div(x.size, tile.threads * tile.items)
  aligned:
    template: aligned.wgsl.j2
    tune: {workgroup: [16, [8, 2]]}
    when: C % 16 == 0 and R > 100
    score: 2
    workgroup: 64
    grid: ceil_div(x.size, workgroup.x * workgroup.y)
"""
# 3 items are wrong everywhere, 4 do not compile, and 5 are wrong unless they fill the workgroups.
TILED = """
fn run(global: vec3u) {
  for (var k = 0u; k < {{ tile.items }}u; k++) {
    let i = global.x * {{ tile.items }}u + k;
    if i < params.x_size{{ " / 5u * 5u" if tile.items == 5 else "" }} {
      store_y(i, load_x(i) * params.by{{ {3: " + 1.0", 4: " +"}.get(tile.items, "") }});
    }
  }
}
"""
FILES = {
    "twice.yaml": SPEC,
    "reference.py": "def twice(x, *, by):\n    return x * by\n",
    "plain.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i) * params.by; }",
    "tiled.wgsl.j2": TILED,
    "aligned.wgsl.j2": """
        fn run(group: vec3u, local_index: u32) {
          let i = group.x * workgroup_x * workgroup_y + local_index;
          if i < params.x_size { store_y(i, params.by * load_x(i)); }
        }
    """,
}


class Timer:
    """Each timing takes a tick of the clock, and gives the cost of the first matching pattern."""

    def __init__(self):
        self.costs, self.clock, self.log = {}, 0.0, []

    def seconds(self, program, choice, repeats):
        name = timing.label(choice)
        self.clock += 0.01
        self.log.append((name, choice.call.outputs[0][0]))
        cost = next((c for p, c in self.costs.items() if fnmatchcase(name, p)), 1.0)
        return 1e-3 * (cost(choice) if callable(cost) else cost)

    @property
    def names(self):
        return {name for name, _ in self.log}


@pytest.fixture
def timer(monkeypatch):
    fake = Timer()
    monkeypatch.setattr(timing, "gpu_seconds", fake.seconds)
    monkeypatch.setattr(timing, "now", lambda: fake.clock)
    return fake


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERLOOM_TUNING", str(tmp_path / "tables"))
    return tmp_path / "tables"
