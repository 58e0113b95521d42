family:
  lstm:
    doc: |
      Runs an LSTM over time, from the input's share of each gate. The gates are in ONNX's order:
      input, output, forget, cell. The state is the hidden values, and then the cell's.
    vars: {gates: 4}
    inputs:
      peepholes: {shape: "D, 3, H", optional: true, doc: "The cell's weights in the first three gates."}
    attrs:
      gate: &gate {type: enum, values: &functions [sigmoid, tanh, relu, affine, leaky_relu, thresholded_relu, scaled_tanh, hard_sigmoid, elu, softsign, softplus], default: sigmoid, doc: The gates' activation.}
      output: {type: enum, values: *functions, default: tanh, doc: The activation between the cell and the result.}
      coupled: {type: bool, default: false, doc: The forget gate is 1 minus the input gate.}
    values: {G: 4, S: 2, twice: false, bounded: "gate in ['sigmoid', 'hard_sigmoid']"}
    kernels:
      resident: {include: resident, specialize: [gate, output]}
    reference: reference.py:lstm
    check:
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
    values: {G: 3, S: 1, twice: not reset_after, bounded: "gate in ['sigmoid', 'hard_sigmoid']"}
    kernels:
      resident: {include: resident, specialize: [gate, reset_after]}
    reference: reference.py:gru
    check:
      cases:
        - {x: [5, 3, 2, 111], recurrence: [2, 111, 37], lengths: [3], initial: [1, 2, 3, 37], bias: [2, 37]}
        - {x: [3, 2, 1, 210], recurrence: [1, 210, 70], initial: [1, 1, 2, 70], reset_after: false}
  rnn:
    doc: Runs a simple recurrent layer over time, from the input's share of its sum.
    vars: {gates: 1}
    values: {G: 1, S: 1, twice: false, bounded: true}
    kernels:
      resident: {include: resident}
    reference: reference.py:rnn
    check:
      cases:
        - {x: [5, 3, 2, 37], recurrence: [2, 37, 37], lengths: [3], initial: [1, 2, 3, 37]}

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
assert:
  - {that: D <= 2, else: there are at most two directions}
faults:
  length: a sequence's length is out of range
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

parts:
  resident:
    doc: A workgroup keeps the state of a few sequences in its memory, and takes all their steps.
    template: recurrent.wgsl.j2
    axes:
      dtype: [f32, f16]
    prepack:
      recurrence: {op: permute, attrs: {axes: [0, 2, 1]}}
    params:
      # A single step needs no exchange between its units, so workgroups can share them out.
      spread: T == 1 and not twice
      # Sequences share the loads of the weights, once there are enough to fill the device.
      crowd: B * D * (ceil_div(H, 32) if spread else 1) // device.multiprocessors
      members: >-
        max([1] + [n for n in [2, 4] if n <= min(crowd, B) and n * (12 * H + 2048) <= device.max_workgroup_memory])
      most: >-
        min(1024 // members, device.max_workgroup_threads,
        (device.max_workgroup_memory - 12 * members * H) // (16 * members))
      width: 2 ** log2(2 * max(H, 1) - 1)
      threads: 2 ** log2(max(32, min(most, (32 if spread else width) * ceil_div(width, 16))))
      units: min(32 if spread else threads, width)
      slices: threads // units
      depth: ceil_div(H, slices)
      state_size: 3 * members * max(H, 1)
      partial_size: members * threads
    specialize: [candidate, H, members, units, slices, depth, state_size, partial_size]
    workgroup: threads
    grid: ceil_div(B, members), D, ceil_div(H, units) if spread else 1
