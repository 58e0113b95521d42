family:
  lstm:
    doc: |
      Runs an LSTM over time, from the input's share of each gate. The gates are in ONNX's order:
      input, output, forget, cell. The state is the hidden values, and then the cell's.
    include: stable
    vars: {gates: 4}
    inputs:
      peepholes: {shape: "D, 3, H", optional: true, doc: "The cell's weights in the first three gates."}
    attrs:
      gate: &gate {type: enum, values: &functions [sigmoid, tanh, relu, affine, leaky_relu, thresholded_relu, scaled_tanh, hard_sigmoid, elu, softsign, softplus], default: sigmoid, doc: The gates' activation.}
      output: {type: enum, values: *functions, default: tanh, doc: The activation between the cell and the result.}
      coupled: {type: bool, default: false, doc: The forget gate is 1 minus the input gate.}
    values: {G: 4, S: 2, phases: 1, gating: gate, ending: output, bounded: "gate in ['sigmoid', 'hard_sigmoid']"}
    reference: reference.py:lstm
    check:
      ranges:
        peepholes: [-2 if bounded else -0.05, 2 if bounded else 0.05]
      cases:
        - {x: [5, 3, 2, 148], recurrence: [2, 148, 37], lengths: [3], initial: [2, 2, 3, 37], peepholes: [2, 3, 37]}
        - {x: [1, 6, 1, 280], recurrence: [1, 280, 70], initial: [2, 1, 6, 70], coupled: true}
        - {x: [4, 70, 1, 20], recurrence: [1, 20, 5], lengths: [70], reverse: true, clip: 0.5}
  gru:
    doc: |
      Runs a GRU over time, from the input's share of each gate. The gates are in ONNX's order:
      update, reset, hidden.
    vars: {gates: 3}
    inputs:
      bias: {shape: "D, H", optional: true, doc: "Added to the hidden gate's product, before a later reset."}
    attrs:
      gate: *gate
      reset_after: {type: bool, default: true, doc: "Reset the hidden gate's product, as PyTorch does, and not its input."}
    values: {G: 3, S: 1, phases: 1 if reset_after else 2, gating: gate, ending: gate, bounded: "gate in ['sigmoid', 'hard_sigmoid']"}
    reference: reference.py:gru
    check:
      cases:
        - {x: [5, 3, 2, 111], recurrence: [2, 111, 37], lengths: [3], initial: [1, 2, 3, 37], bias: [2, 37]}
        - {x: [3, 2, 1, 210], recurrence: [1, 210, 70], initial: [1, 1, 2, 70], reset_after: false}
  rnn:
    doc: Runs a simple recurrent layer over time, from the input's share of its sum.
    vars: {gates: 1}
    values: {G: 1, S: 1, phases: 1, gating: candidate, ending: candidate, bounded: true}
    reference: reference.py:rnn
    check:
      cases:
        - {x: [5, 3, 2, 37], recurrence: [2, 37, 37], lengths: [3], initial: [1, 2, 3, 37]}

include: [stable, common/product.yaml:values]
inputs:
  x:
    shape: T, B, D, G * H
    doc: The input's product and bias, for each step, sequence and direction. A second direction runs backward.
  recurrence: {shape: "D, G * H, H", doc: The weights of the hidden values.}
  lengths: {shape: B, dtype: i32, optional: true, doc: "The steps of each sequence. Past them, y is zero."}
  initial: {shape: "S, D, B, H", dtype: f32, optional: true, doc: The state to start from. The default is zero.}
outputs:
  y: {shape: "T, D, B, H", doc: The hidden values after each step.}
  last: {shape: "S, D, B, H", dtype: f32, doc: "The last state, or zero for a sequence whose length is given as 0."}
attrs:
  reverse: {type: bool, default: false, doc: Each direction runs the other way.}
  clip: {type: f32, default: 0.0, min: 0, doc: "A bound on the size of each gate's sum, or 0 for none."}
  candidate: {type: enum, values: *functions, default: tanh, doc: The activation of the new values.}
  alpha: {type: f32, length: 3, default: 1.0, doc: "For activations that take it: the gates', the candidate's and the output's."}
  beta: {type: f32, length: 3, default: 0.0, doc: The same for the second parameter.}
values:
  work: T * B * recurrence.size
  # The product of one step.
  batches: D
  columns: G * H
  depth: round_up(H, 32)
  plain_operands: true
assert:
  - {that: D <= 2, else: there are at most two directions}
faults:
  length: a sequence's length is out of range
typical: {T: 4..64, B: 1..256, D: [1, 1, 2], H: 16..1024}

each_kernel:
  specialize: [gating, candidate, ending, phases]  # an op without one of these activations repeats another

kernels:
  resident:
    doc: A workgroup keeps the state of a few sequences in its memory, and takes all their steps.
    include: common/registers.yaml:registers
    template: resident.wgsl.j2
    axes:
      dtype: [f32, f16]
    prepack:
      recurrence: {op: permute, attrs: {axes: [0, 2, 1]}}
    costs:
      micros:
        launch: 4
        turn: 0.5  # to update some units
        weight: 6e-6  # to multiply by one
        megabyte: 22  # of the weights that are loaded in every step
    params:
      most_units: 64 if pooled_registers else 256
      units: 2 ** log2(max(8, min(2 * H - 1, most_units, device.max_workgroup_threads // 4)))
      threads: 4 * units
      slice_depth: round_up(ceil_div(H, 4), 4)
      # Sequences share the weights, once there are enough to fill the device.
      members: >-
        max([1] + [n for n in [2, 4] if n // 2 * device.multiprocessors < B * D and n // 2 < B
        and n * (48 * slice_depth + 16 * threads) <= device.max_workgroup_memory])
      registers: 16 if not many_registers else 32 if threads > 512 else 96
      in_registers: min(slice_depth, registers // G // 4 * 4) if units >= H else 0
      banks_size: 12 * members * max(slice_depth, 1)
      partial_size: members * threads
      turns: T * phases * ceil_div(H, units) * ceil_div(ceil_div(B, members) * D, device.multiprocessors)
      turn_weights: G * units * 4 * slice_depth
      megabytes: G * units * 4 * (slice_depth - in_registers) * dtype.bytes / 1e6
    score: -cost.launch - turns * (cost.turn + cost.weight * (members * turn_weights) + cost.megabyte * megabytes)
    specialize: [H, members, units, slice_depth, in_registers, banks_size, partial_size]
    workgroup: threads
    grid: ceil_div(B, members), D

  matvec:
    include: [stepwise, common/product.yaml:matvec]
    axes:
      tile:
        - {name: 1x256, rows: 1, threads: 256}
        - {name: 4x256, rows: 4, threads: 256}

  sliced:
    include: [stepwise, common/product.yaml:sliced]
    axes:
      tile:
        - {name: 48x64x32, m: 48, n: 64, k: 32, tm: 12, tn: 4, slices: 2}
        - {name: 16x32x128, m: 16, n: 32, k: 128, tm: 4, tn: 4, slices: 8}

  mma:
    include: [stepwise, common/product.yaml:mma]
    axes:
      tile:
        - {name: 40x64x256, m: 40, n: 64, k: 256, slices: 4}
        - {name: 160x128x64, m: 160, n: 128, k: 64, slices: 2}
        - {name: 16x32x512, m: 16, n: 32, k: 512, slices: 8}
    params: {terms: 2}  # in f16, which keeps as much of the state as the other kernels do
    scratch:
      hidden: {shape: "D, rows, depth", dtype: f16}

parts:
  stable:
    check:
      ranges:
        # These keep the state bounded, so that rounding errors die away.
        x: [-2 if bounded else -0.2, 2 if bounded else 0.2]
        recurrence: ["-0.5 / max(H, 1) * (sqrt(H) if bounded else 1)", "0.5 / max(H, 1) * (sqrt(H) if bounded else 1)"]
        initial: [-0.5, 0.5]
        lengths: [0, T]
        alpha: [0.2, 1]
        beta: [0.1, 0.5]
        clip: [0.2, 3]

  # Each step is a product that the whole device shares, and then an update of every unit.
  stepwise:
    product: operands.wgsl.j2
    when: H > 0
    prepack:
      recurrence: {op: pad, attrs: {pads: "[0, 0, 0, 0, 0, depth - H]"}}
    costs:
      micros: {update: 2.5}
    params:
      rows: B * terms
      terms: 1  # whose sum is a hidden value
      narrow: false
      slowdown: T * phases
      other_steps: cost.update * (T * phases + 1)
    scratch:
      hidden: D, rows, depth
      gate_sums: phases, D, rows, 4 * quads
    repeat: {times: T * phases, steps: [product, update]}
    steps:
      start:
        template: start.wgsl.j2
        workgroup: 128
        grid: ceil_div(D * B * depth, 128)
      product:
        params: {phase: index % phases}
      update:
        template: update.wgsl.j2
        params: {step: index // phases, phase: index % phases}
        workgroup: 128
        grid: ceil_div(D * B * H, 128)
