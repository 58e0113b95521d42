"""A small library for the graph tests, whose choices do not move when the built-in ones do."""

import shaderloom as sl

SPECS = {
    # Three variants: for one row, for a few (in two steps, through scratch), and for many.
    "dense.yaml": """
        op: dense
        inputs: {x: "M, K", w: "K, N", bias: {shape: N, optional: true}}
        outputs: {y: "M, N"}
        attrs: {twice: {type: bool, default: false}}
        fuse:
          - {op: add, input: bias, from: [a, b], along: -1}
          - {op: double, set: {twice: true}}
        kernels:
          row:
            template: row.wgsl.j2
            when: M == 1
            score: 2
          split:
            when: 1 < M <= 4 and not has_bias and not twice
            score: 1
            scratch: {terms: "M, N, K"}
            steps:
              multiply: {template: terms.wgsl.j2, writes: terms}
              add: {template: total.wgsl.j2, writes: y}
          packed:
            template: packed.wgsl.j2
            prepack: {w: flip}
        """,
    "row.wgsl.j2": """
        fn element(i: u32) -> f32 {
          var sum = 0.0;
          for (var k = 0u; k < params.K; k++) { sum += load_x(k) * load_w(k * params.N + i); }
          if params.has_bias != 0u { sum += load_bias(i); }
          return sum * f32(1u + params.twice);
        }
        """,
    "terms.wgsl.j2": """
        fn element(i: u32) -> f32 {
          let k = i % params.K;
          let at = i / params.K;
          return load_x(at / params.N * params.K + k) * load_w(k * params.N + at % params.N);
        }
        """,
    "total.wgsl.j2": """
        fn element(i: u32) -> f32 {
          var sum = 0.0;
          for (var k = 0u; k < params.K; k++) { sum += load_terms(i * params.K + k); }
          return sum;
        }
        """,
    "packed.wgsl.j2": """
        fn element(i: u32) -> f32 {
          let n = i % params.N;
          var sum = 0.0;
          for (var k = 0u; k < params.K; k++) {
            sum += load_x(i / params.N * params.K + k) * load_w(n * params.K + k);
          }
          if params.has_bias != 0u { sum += load_bias(n); }
          return sum * f32(1u + params.twice);
        }
        """,
    "flip.yaml": """
        op: flip
        inputs: {x: "R, C"}
        outputs: {y: "C, R"}
        kernels: {plain: {template: flip.wgsl.j2}}
        """,
    "flip.wgsl.j2": """
        fn element(i: u32) -> f32 { return load_x(i % params.R * params.C + i / params.R); }
        """,
    "double.yaml": """
        op: double
        inputs: {x: ...}
        outputs: {y: ...}
        kernels: {plain: {template: double.wgsl.j2}}
        """,
    "double.wgsl.j2": "fn element(i: u32) -> f32 { return 2.0 * load_x(i); }",
    "put.yaml": """
        op: put
        inputs: {cache: {shape: "S, C", update: true}, rows: "T, C"}
        attrs: {at: u32}
        assert: [{that: at + T <= S, else: the cache is full}]
        kernels: {plain: {template: put.wgsl.j2, workgroup: 64, grid: "ceil_div(T * C, 64)"}}
        """,
    "put.wgsl.j2": """
        fn run(global: vec3u) {
          if global.x < params.rows_size {
            store_cache(params.at * params.C + global.x, load_rows(global.x));
          }
        }
        """,
    "signs.yaml": """
        op: signs
        inputs: {x: ...}
        outputs: {above: ..., below: ...}
        kernels: {plain: {template: signs.wgsl.j2, workgroup: 64, grid: "ceil_div(x.size, 64)"}}
        """,
    "signs.wgsl.j2": """
        fn run(global: vec3u) {
          if global.x < params.x_size {
            store_above(global.x, max(load_x(global.x), 0.0));
            store_below(global.x, min(load_x(global.x), 0.0));
          }
        }
        """,
}

_built = []


def library(build_library):
    if not _built:
        _built.append(build_library(SPECS).ops)
    return _built[0]


def graph_of(device, function, **shapes):
    """A graph from f32 inputs of these shapes to "y". `function` also gets the graph."""
    graph = sl.Graph(device)
    graph.output("y", function(graph, *(graph.input(*item) for item in shapes.items())))
    return graph


def work(device):
    """What a virtual resize must leave as it is."""
    stats = device.stats
    return stats.allocations, stats.encodes, stats.pipelines


def steps(graph):
    """The plan's calls, as in "matmul+relu", without the library's own steps and prepacking."""
    records = [record for record in graph.plan() if record.outputs or record.op == "to_layout"]
    calls = {(r.outputs or index): "+".join((r.op, *r.fused)) for index, r in enumerate(records)}
    return list(calls.values())
