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
      padded: L < (n // 2 + 1 if mirrored else n)
      has_window: false
    check:
      cases:
        - {x: [3, 400, 1], onesided: true}
        - {x: [37, 21, 2], inverse: true, length: 26}
        - {x: [2, 33, 2], inverse: true, onesided: true}
        - {x: [2, 5120, 2]}
        - {x: [1, 2053, 2], inverse: true}
        - {x: [70, 32, 2]}
        - {x: [3, 512, 1], onesided: true}
        - {x: [2, 8192, 2], inverse: true}
        - {x: [5, 101, 2]}
    kernels:
      chirp:
        doc: Bluestein's method, for a length with a large prime factor.
        include: [line16, chirp]
        score: 0.6 if smooth else 4
        steps:
          there: {include: [sixteens, whole, there]}
          back: {include: [sixteens, whole, back]}
      chirp_factored:
        doc: The same, for a long line.
        include: [matrix16, chirp]
        score: 0.5 if smooth else 3
        scratch:
          between: lines + 1, span, 2
        steps:
          columns_there: {include: [sixteens, columns, there]}
          rows_there: {include: [sixteens, rows, there]}
          columns_back: {include: [sixteens, columns, back]}
          rows_back: {include: [sixteens, rows, back]}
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
      inverse: false
      mirrored: false
      padded: false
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
  specialize: [P, outs, inverse, mirrored, padded, has_window]
  params:
    # The most points that a workgroup holds.
    most: min(4096, device.max_workgroup_memory // 16)
    room: min(16 * threads, 2 ** log2(device.max_workgroup_memory // 8))  # the same, for `sixteens`
    threads: 256 if device.max_workgroup_threads >= 256 else 128

kernels:
  resident:
    doc: A workgroup transforms whole lines in its memory.
    include: [pass, whole, plain]
    when: n <= most
    score: 2

  factored:
    doc: A long line is a matrix, whose columns and then rows are transformed.
    include: plain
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
      columns: {include: [pass, columns]}
      rows: {include: [pass, rows]}

  resident16:
    doc: As `resident`, for a power of two, with the passes in registers.
    include: [sixteens, whole, line16, plain]
    when: n & (n - 1) == 0
    score: 6

  factored16:
    doc: As `factored`, for a power of two.
    include: [matrix16, plain]
    when: n & (n - 1) == 0
    score: 5
    scratch:
      between: lines, n, 2
    steps:
      columns: {include: [sixteens, columns]}
      rows: {include: [sixteens, rows]}

  direct:
    doc: The plain sum, which serves every length.
    template: direct.wgsl.j2
    workgroup: 128
    grid: ceil_div(lines * bins, 128)

parts:
  # A kernel does `count` transforms of `span` points.
  plain:
    params: {leg: "'only'", span: n, count: lines}
  chirp:
    params:
      span: 2 ** log2(4 * n - 3)
      # The other kernels take a plain sum over each prime factor past 5.
      smooth: >-
        n == prod([max([p ** i for i in range(28 // log2(p) + 1) if n % p ** i == 0])
        for p in [2, 3, 5, 7, 11, 13, 17, 19, 23]])
    when: lines > 0
    scratch:
      spectra: lines + 1, span, 2
  there:
    params: {leg: "'there'", count: lines + 1}
  back:
    params: {leg: "'back'", count: lines}

  whole:
    params: {stage: "'whole'", points: span, strands: count}
  columns:
    params: {stage: "'columns'", points: rows, strands: count * columns}
  rows:
    params: {stage: "'rows'", points: columns, strands: count * rows}

  pass:
    template: passes.wgsl.j2
    params:
      full: points != n and strands * points >= 2048 * device.multiprocessors
      together: max(1, min(most, 2048 if full else 1024) // points)
      held: 2 * together * points
      twos: len([i for i in range(1, 13) if points % 2 ** i == 0])
      rounds2: twos % 2
      rounds4: twos // 2
      rounds3: len([i for i in range(1, 8) if points % 3 ** i == 0])
      rounds5: len([i for i in range(1, 6) if points % 5 ** i == 0])
    specialize: [points, together, held, rounds2, rounds3, rounds4, rounds5]
    workgroup: threads
    grid: ceil_div(strands, together)

  sixteens:
    template: sixteens.wgsl.j2
    params:
      together: held // points
    specialize: [points, together, held]
    workgroup: held // 16
    grid: ceil_div(strands, together)
  line16:
    when: 16 <= span <= room
    params: {held: "max(span, 1024)"}
  matrix16:
    when: columns >= 32 and rows <= room
    params:
      columns: 2 ** (log2(span) // 2)
      rows: span // columns
      held: min(room, max(2048, 4 * rows))  # so that four strands or more lie side by side
