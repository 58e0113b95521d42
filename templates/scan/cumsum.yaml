family:
  cumsum:
    doc: The running sum along an axis, kept in f32 for floats.
    reference: reference.py:cumsum
    include: short
  cumprod:
    doc: The running product along an axis, kept in f32 for floats.
    reference: reference.py:cumprod
    include: short
    check: {ranges: {x: [0.99, 1.01]}}
  checked_cumsum:
    doc: As `cumsum` for i32, but a running sum that does not fit is an error.
    reference: reference.py:cumsum
    axes: {dtype: [i32]}
    faults:
      overflow: a result does not fit in i32, the widest integer that the device holds

inputs:
  x: ...
outputs:
  y: ...
attrs:
  axis: {type: i32, default: -1, doc: The axis to run along.}
  exclusive: {type: bool, default: false, doc: Each result stops short of its own element.}
  reverse: {type: bool, default: false, doc: Start from the end.}
values:
  length: x.shape[axis]
  inner: prod(x.shape[axis % x.rank + 1:])
  lines: x.size // max(length, 1)
assert:
  - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
check:
  cases:
    - {x: [2, 4500]}
    - {x: [5, 197], exclusive: true, reverse: true}
    - {x: [2, 37, 5], axis: 1, exclusive: true}
    - {x: [2, 700, 5], axis: 1, reverse: true}
    - {x: [70, 3]}
    - {x: [3, 5, 201], axis: 1, exclusive: true, reverse: true}

parts:
  rounds:
    include: lines.yaml:teams
    axes:
      dtype: [f32, f16, i32]
    params:
      # A thread takes up to 8 values a round. A short line still gets enough threads to coalesce.
      wanted: max(2 * ceil_div(length, 8) - 1, 1 if across else min(length // 4, 16))
      lanes: 2 ** log2(max(1, min(most_lanes, wanted)))
      items: min(8, 2 ** log2(2 * ceil_div(max(length, 1), lanes) - 1))
  short:
    kernels:
      short:
        doc: For many short lines that lie side by side.
        template: short.wgsl.j2
        axes:
          dtype: [f32, f16]
        params: {longest: 16, items: 2}
        when: 0 < length <= longest
        score: 1 if inner >= 16 and lines >= 256 * device.multiprocessors else -1
        specialize: length
        workgroup: 128
        grid: ceil_div(lines, items * 128)
  step:
    specialize: [across, lanes, items]
    workgroup: threads

kernels:
  teams:
    include: [rounds, step]
    template: cumsum.wgsl.j2
    grid: groups

  split:
    doc: For few long lines, several workgroups share each line.
    include: rounds
    axes:
      sums: [f32, i32]
    exclude: (dtype == 'i32') != (sums == 'i32')
    params:
      share: round_up(ceil_div(max(length, 1), spare), items * lanes)
      parts: ceil_div(length, share)
    score: 1 if parts >= 4 and length >= 8 * items * lanes else -1
    scratch:
      totals: {shape: "lines, parts", dtype: sums}
    steps:
      totals: {include: step, template: totals.wgsl.j2, grid: "groups, parts"}
      scan: {include: step, template: cumsum.wgsl.j2, grid: "groups, parts"}
