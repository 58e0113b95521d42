family:
  dft:
    doc: The discrete Fourier transform along the axis before last, of any length.
    reference: reference.py:dft
    outputs:
      y: ..., bins, outs
    attrs:
      length:
        type: u32
        default: 0
        doc: The signal is cut or padded with zeros to this. 0 means L, or 2 * (L - 1) for a onesided inverse.
      inverse: {type: bool, default: false, doc: "The inverse transform, which divides by the length."}
      onesided: {type: bool, default: false, doc: "The signal is real, and only the first half of its spectrum is held."}
    values:
      mirrored: onesided and inverse
      n: length if length > 0 else 2 * (L - 1) if mirrored else L
      bins: n // 2 + 1 if onesided and not inverse else n
      outs: 1 if mirrored else 2
      frames: 1
    check:
      cases:
        - {x: [3, 400, 1], onesided: true}
        - {x: [37, 21, 2], inverse: true, length: 26}
        - {x: [2, 33, 2], inverse: true, onesided: true}
        - {x: [2, 5120, 2]}
        - {x: [1, 2053, 2], inverse: true}
  stft:
    doc: The Fourier transform of each frame of a signal. The frames lie wholly within it.
    reference: reference.py:stft
    inputs:
      window: {shape: length, optional: true, doc: Weights for the samples of a frame.}
    outputs:
      y: ..., frames, bins, 2
    attrs:
      length: {type: u32, min: 1, doc: The samples in a frame.}
      step: {type: u32, min: 1, doc: The samples from one frame to the next.}
      onesided: {type: bool, default: true, doc: Give only the first half of each spectrum.}
    values:
      n: length
      bins: n // 2 + 1 if onesided else n
      outs: 2
      frames: (L - length) // step + 1
    assert:
      - {that: "P in [1, 2]", else: the last axis must have a size of 1 or 2}
      - {that: length <= L, else: a frame is longer than the signal}
      - {that: length < 2 ** 28, else: the transform is too long}
    check:
      cases:
        - {x: [2, 900, 1], window: [400], length: 400, step: 160}
        - {x: [1, 300, 2], length: 20, step: 5, onesided: false}
        - {x: [1, 4500, 1], window: [4096], length: 4096, step: 300}

inputs:
  x: {shape: "..., L, P", doc: "P is 1 for real numbers, or 2 for the parts of complex ones."}
values:
  lines: prod(x.lead) * frames
  work: 64 * lines * n
assert:
  - {that: "P in [1, 2]", else: the last axis must have a size of 1 or 2}
  - {that: 0 < n < 2 ** 28, else: the transform is empty or too long}

each_kernel:
  params:
    # The most points that a workgroup holds.
    most: min(2048, device.max_workgroup_memory // 16)
    threads: 256 if device.max_workgroup_threads >= 256 else 128

kernels:
  resident:
    doc: A workgroup transforms whole lines in its memory.
    include: pass
    when: n <= most
    score: 2
    params: {stage: "'whole'", points: n, strands: lines}

  factored:
    doc: A long line is a matrix, whose columns and then rows are transformed.
    params:
      # The largest factor of n that fits, up to about its root.
      columns: >-
        max([max([1] + [a * b for b in range(a, 65) if n % (a * b) == 0 and a * b <= most and (a * b) ** 2 <= 2 * n])
        for a in range(1, 33)])
      rows: n // columns
    when: columns > 1 and rows <= most
    score: 1
    scratch:
      between: lines, n, 2
    steps:
      columns: {include: pass, params: {stage: "'columns'", points: rows, strands: lines * columns}}
      rows: {include: pass, params: {stage: "'rows'", points: columns, strands: lines * rows}}

  direct:
    doc: The plain sum, for a long line with no small factors.
    template: direct.wgsl.j2
    workgroup: 128
    grid: ceil_div(lines * bins, 128)

parts:
  pass:
    template: passes.wgsl.j2
    params:
      together: max(1, (min(most, 1024) if points == n or strands * points < most * device.multiprocessors else most) // points)
      held: 2 * together * points
    specialize: [points, together, held]
    workgroup: threads
    grid: ceil_div(strands, together)
