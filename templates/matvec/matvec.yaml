# One row times a weight [N, K], which is most of a language model's time as it writes. The weight is
# read once, so the kernel is as fast as memory, and what comes before and after it is free to join in.
parts:
  # The kernel. The op says whether the weight is `packed`, and how many `runs` a row of it has.
  matvec:
    include: common/registers.yaml:registers
    template: matvec.wgsl.j2
    axes:
      dtype: [f32, f16]
      tile:  # a team takes n rows of the weight, and a workgroup has up to `threads`
        - {n: 2, threads: 256}
        - {n: 4, threads: 128}
    params:
      rounds: max(ceil_div(runs, tile.threads), 1)
      lanes: round_up(max(ceil_div(runs, rounds), 1), 32 if runs > 32 else 8)
      teams: max(128 // lanes, 1)
      # Many rows to a thread save work, as long as there are threads enough to fill the device.
      # Floats take little work, and want many more loads in flight.
      rows_each: N * lanes // ((480 if packed else 2048) * device.multiprocessors)
      large_runs: false  # four of them are too many where registers are few
      four_rows: rows_each >= (2 if packed else 4) and not (large_runs and (few_registers or small_pool))
      preference: 1 + tile.n / (16 if four_rows else -16)
      most_passes: 4 if packed and tile.n == 4 else 1
      passes: 2 ** log2(max(1, min(most_passes, rows_each // tile.n, lanes // tile.n)))
      results: passes * (tile.n // 2 if gated else tile.n)  # of a team
    strided: [y]  # so that q, k and v in different formats can fill one tensor
    workgroup: lanes, teams
    grid: M, ceil_div(F, results * teams)

  # An op with the norm before the product, and perhaps the gate after it. It has the inputs `a`
  # [..., K] and `norm_scale` [K], and says under `replaces` what its `product` is.
  normed:
    inputs:
      bias: {shape: N, optional: true}
    outputs:
      y: ..., F
    attrs:
      epsilon: {type: f32, default: 1.0e-5, min: 0, doc: That of the norm.}
      gated: {type: bool, default: false, doc: "Apply `swiglu`, which halves the result."}
      gate_scale: {type: f32, default: 1.0, doc: The `scale` of that `swiglu`.}
    replaces:
      normed: rms_norm(a, norm_scale, epsilon=epsilon)
      y: swiglu(product, scale=gate_scale) if gated else product
    fuse:  # With a gate, a vector as long as the result is too short for a bias, and so stays out.
      - {op: add, input: bias, from: [a, b], along: -1}
    vars: {normed: true, ragged: false}
    values:
      M: prod(...)
      F: N // 2 if gated else N
      work: N * K
    assert:
      - {that: M == 1, else: "`a` must be one row. For more, call `rms_norm` and the product apart"}
      - {that: K > 0 and K % 8 == 0, else: K must be a multiple of 8}
      - {that: not gated or N % 2 == 0, else: "with `gated`, the weight must have an even number of rows"}
    kernels:
      vector:
        include: matvec
        score: preference
        specialize: [gated, has_bias]
---
op: normed_matmul
doc: |
  y = rms_norm(a, norm_scale) @ weight.T + bias for one row, and then `swiglu` if it is `gated`, in
  one dispatch. A graph uses it by itself in place of those calls. Nothing is rounded in between.
include: normed
inputs:
  a: ..., K
  norm_scale: K
  weight: N, K
replaces:
  product: matmul(normed, weight, bias, transpose_b=True)
values:
  runs: K // 8
  packed: false
reference: reference.py:normed_matmul
check:
  cases:
    - {a: [1, 2504], norm_scale: [2504], weight: [19, 2504], bias: [19]}
    - {a: [1, 1, 72], norm_scale: [72], weight: [70, 72], bias: [70], gated: true}
