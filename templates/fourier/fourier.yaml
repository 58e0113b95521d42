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
        - {x: [7, 131, 2], inverse: true}
        - {x: [3, 874, 2]}
        - {x: [2, 2431, 2]}
        - {x: [1, 4099, 2]}
        - {x: [3, 1520, 2], inverse: true}
        - {x: [2, 683, 1], onesided: true}
    axes:
      result: [complex, real]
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
        - {x: [2, 700, 1], window: [262], length: 262, step: 101}

vars:
  reversed: [0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15]  # each number's four bits, backward
inputs:
  x: {shape: "..., L, P", doc: "P is 1 for real numbers, or 2 for the parts of complex ones."}
values:
  lines: prod(x.lead) * frames
  work: 64 * lines * n
  # A plain sum over a prime factor past these takes longer than Bluestein's method.
  primes: >-
    [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83, 89, 97,
    101, 103, 107, 109, 113, 127]
  smooth: n == prod([max([p ** i for i in range(28 // log2(p) + 1) if n % p ** i == 0]) for p in primes if n % p == 0])
assert:
  - {that: "P in [1, 2]", else: the last axis must have a size of 1 or 2}
  - {that: 0 < n < 2 ** 28, else: the transform is empty or too long}

each_kernel:
  axes:
    result: [complex]
  when: (result == 'complex') == (outs == 2)
  specialize: [P, inverse, mirrored, padded, has_window]
  params:
    # The most points that a workgroup holds.
    most: min(5888, device.max_workgroup_memory // 8 - 256)
    # The same for `sixteens`. Only a large GPU has the registers for 512 of its threads.
    room: >-
      2 ** log2(min(8192 if device.kind == 'discrete' else 4096,
      16 * device.max_workgroup_threads, device.max_workgroup_memory // 4))
    threads: 256 if device.max_workgroup_threads >= 256 else 128

kernels:
  resident:
    doc: A workgroup transforms whole lines in its memory.
    include: [pass, whole]
    when: n <= most and smooth
    params:  # small workgroups overlap best
      budget: 2304 if prime0 > 1 and not wide else 1152 if n <= 800 else 1700
      threads: >-
        min(128 if budget == 1152 or (wide and n <= 2304) else 512 if n > 4096 else 384 if n > 1400 else 256,
        device.max_workgroup_threads)
    score: 2

  factored:
    doc: A long line is a matrix, whose columns and then rows are transformed.
    include: matrix
    when: smooth and columns > 1 and rows <= most
    score: 1
    steps:
      columns: {include: [pass, columns]}
      rows: {include: [pass, rows]}

  stockham:
    doc: As `resident`, with the passes in registers.
    include: [planned, whole, planned_step]
    when:
      - plan < no_plan and seats <= device.max_workgroup_threads
      - seats * (2 * radix0 + 32) <= 65536  # the registers of a multiprocessor
    # With unequal radices many threads are idle, which costs a short line the most.
    score: 3 if many_registers and n >= 48 and (plan >> 12 < dearest or n > most) else 0.1
    params:
      dearest: 2300 if n % 29 == 0 or n % 31 == 0 else 280 if n <= 400 else 720  # a plan that costs less beats `resident`
      sides: "[n]"
      plan: plans[0]
      together: max(128 // teams[0], 1)
      seats: together * teams[0]

  stockham_factored:
    doc: As `factored`, with the passes in registers.
    include: [planned, matrix]
    when: max(plans) < no_plan and 4 * max(teams) <= seats
    score: 1.2 if many_registers and max(plans) >> 12 < 600 else 0.1
    params:
      sides: "[rows, columns]"
      seats: min(256 if max(teams) <= 32 else 512, device.max_workgroup_threads)
    steps:
      columns: {include: [side_by_side, columns], params: {plan: "plans[0]"}}
      rows: {include: [side_by_side, rows], params: {plan: "plans[1]"}}

  resident16:
    doc: As `resident`, for a power of two, with the passes in registers.
    include: [sixteens, whole]
    when: n & (n - 1) == 0 and 16 <= n <= room
    params: {held: "max(n, 1024)"}
    score: 6 if n > 64 else 1.5

  factored16:
    doc: As `factored`, for a power of two.
    when: n & (n - 1) == 0 and columns >= 32 and rows <= room
    params:
      span: n
      columns: 2 ** (log2(n) // 2)
      rows: n // columns
      held: min(room, max(2048, 4 * rows))  # so that four strands or more lie side by side
    score: 5
    scratch:
      between: lines, n, 2
    steps:
      columns: {include: [sixteens, columns]}
      rows: {include: [sixteens, rows]}

  chirp:
    doc: Bluestein's method, for a length with a large prime factor.
    include: common/registers.yaml:registers
    when: lines > 0 and least_span <= points and seats <= device.max_workgroup_threads
    # It is faster than the plain sums of the largest `primes`. Where a long span or a window would spill, `chirp_factored` wins.
    score: >-
      (2.5 if n < 2700 and any([n % p == 0 for p in primes if p > 80]) else 0.6) if many_registers
      else 0.4 if middle > 20 or (small_pool and (points > 4096 or (has_window and outer > 16))) else 0.6
    params:
      # The span is outer x middle x outer. Of these choices, the first that is long enough is the fastest.
      least_span: n + bins - 1
      outers: "[4, 8, 12, 16, 18, 20, 8, 12, 16, 18, 16, 20]"
      most_middles: "[1, 1, 1, 1, 1, 1, 16, 18, 24, 20, 32, 28]"
      outer: outers[min([11] + [i for i in range(12) if outers[i] ** 2 * most_middles[i] >= least_span])]
      middle: min([32] + [m for m in [1, 7, 8, 9, 10, 12, 14, 15, 16, 18, 20, 22, 24, 26, 28, 30] if outer * outer * m >= least_span])
      points: outer * outer * middle
      radix0: outer
      radix1: middle if middle > 1 else outer
      team: points // min(radix0, radix1)
      seats: max(128 // team, 1) * team
    scratch:
      tables: 2, points, 2
    steps:
      filter:
        include: bluestein
        params: {prepares: true, together: 1}
        specialize: [n, bins]
        grid: 1 + ceil_div(points, seats)
      convolve:
        include: bluestein
        params:
          prepares: false
          together: seats // team
          filled: ceil_div(n * outer, points)
          kept: ceil_div(bins * outer, points)
          zero: 0
        specialize: [filled, kept]
        grid: ceil_div(lines, together)

  chirp_factored:
    doc: The same for a long line, as a matrix.
    when: lines > 0 and rows <= most
    score: 0.5
    params:
      columns: min(2 ** log2(max(n // 8, 1024)), room, 4096)
      # The next number of rows that takes few passes.
      least_rows: ceil_div(2 * n - 1, columns)
      octave: 2 ** max(log2(least_rows) - 3, 0)
      rows: octave * min([m for m in [1, 2, 3, 4, 5, 7, 8, 9, 10, 12, 14, 15, 16] if m * octave >= least_rows])
      span: rows * columns
    scratch:
      between: lines + 1, span, 2
      spectrum: span, 2
    steps:
      there:
        include: pass
        params: {stage: "'there'", points: rows, strands: (lines + 1) * columns}
        specialize: [n, span, columns]
      filter: {include: convolve, params: {prepares: true}, grid: rows}
      convolve: {include: convolve, params: {prepares: false}, grid: lines * rows}
      back:
        include: pass
        params: {stage: "'back'", points: rows, strands: lines * columns}
        specialize: [n, span, columns]

  direct:
    doc: The plain sum, which serves every length.
    template: direct.wgsl.j2
    workgroup: 128
    grid: ceil_div(lines * bins, 128)

parts:
  # A line as a matrix of `rows` x `columns`.
  matrix:
    params:
      span: n
      # The largest factor of n that fits, up to about its root.
      columns: >-
        max([max([1] + [a * b for b in range(a, 65) if n % (a * b) == 0 and a * b <= most and (a * b) ** 2 <= 2 * n])
        for a in range(1, 33)])
      rows: n // columns
    scratch:
      between: lines, n, 2

  # A step transforms `strands` of `points` values each.
  whole:
    params: {stage: "'whole'", points: n, strands: lines}
  columns:
    params: {stage: "'columns'", points: rows, strands: lines * columns}
    specialize: [n, span, columns]
  rows:
    params: {stage: "'rows'", points: columns, strands: lines * rows}
    specialize: [n, span, rows]

  pass:
    include: common/registers.yaml:registers
    template: passes.wgsl.j2
    params:
      # The factors, as large as a butterfly can be, and the even ones first. Five always suffice.
      radix0: min(points & -points, 16) if points % 2 == 0 else max([r for r in odd_radices if points % r == 0])
      left1: points // radix0
      radix1: min(left1 & -left1, 16) if left1 % 2 == 0 else max([r for r in odd_radices if left1 % r == 0])
      left2: left1 // radix1
      radix2: min(left2 & -left2, 16) if left2 % 2 == 0 else max([r for r in odd_radices if left2 % r == 0])
      left3: left2 // radix2
      radix3: min(left3 & -left3, 16) if left3 % 2 == 0 else max([r for r in odd_radices if left3 % r == 0])
      left4: left3 // radix3
      radix4: min(left4 & -left4, 16) if left4 % 2 == 0 else max([r for r in odd_radices if left4 % r == 0])
      left5: left4 // radix4
      odd_radices: "[1, 3, 5, 7, 9, 11, 13, 15, 17]"
      prime0: min([left5] + [p for p in primes if left5 % p == 0])
      prime1: left5 // prime0
      wide: (many_registers or device.kind == 'cpu') and 1 < prime0 <= 31  # else it is a plain sum
      # Strands start at distances that spread them over the banks.
      room_each: radix0 * (left1 | 1)
      budget: 2304 if points <= 280 else 4400  # strands that lie across memory need several side by side
      together: 2 ** log2(max(min(budget, most) // (room_each | 1), 1))
      pitch: room_each | 1 if together > 8 else room_each + (16 // together - room_each) % 16
      held: together * pitch + prime0 + prime1
      batch: ceil_div(together * points, threads * ceil_div(together * points, 10 * threads))
      # A first or last pass goes straight to memory, where its loads or stores come in long enough runs.
      last_radix: "[r for r in [1, radix0, radix1, radix2, radix3, radix4] if r > 1 or points == left5][-1]"
      loads_first: radix0 >= 4 and left1 >= 8
      stores_last: left5 == 1 and points // last_radix >= 8
    specialize:
      [points, together, pitch, held, batch, radix0, radix1, radix2, radix3, radix4, prime0, prime1, wide, last_radix, loads_first, stores_last]
    workgroup: threads
    grid: ceil_div(strands, together)

  # For each of `sides`, its best two or three radices, from the largest down. A plan has their cost,
  # which is the passes times the registers that a point takes, above six bits each for the first two.
  planned:
    include: common/registers.yaml:registers
    params:
      no_plan: 1 << 30
      plans: >-
        [min([no_plan] + [min([no_plan] + [
        ((2 * a + 32) * (4 if a > 25 else 1) * (32 if p == a * b else 48) // (b if p == a * b else p // (a * b)) << 12) + (a << 6) + b
        for b in range(2, a + 1) if p % (a * b) == 0 and p <= a * b * b])
        for a in range(2, 33) if p % a == 0]) for p in sides]
      # The threads that a strand takes: as many as its last pass has butterflies.
      pairs: "[(code >> 6 & 63) * (code & 63) for code in plans]"
      teams: "[max(plans[i] >> 6 & 63 if pairs[i] == sides[i] else pairs[i], 1) for i in range(len(sides))]"

  # A step of `seats` threads that includes stockham_passes.wgsl.j2, given its first two radices.
  stockham_passes:
    params:
      radix2: points // (radix0 * radix1)
      gap0: 1 - radix0 % 2
      gap1: (radix0 - radix0 * radix1) % 32 if radix2 > 1 else 0
      room_each: points + max(points // radix0 * gap0, radix2 * gap1)
      # Strands start so far apart that neighbouring threads use neighbouring banks.
      shift: points // radix1
      pitch: room_each + (shift - room_each) % 32
      held: together * pitch
    specialize: [points, together, pitch, held, radix0, radix1, radix2, gap0, gap1]
    workgroup: seats

  # The same with the radices of a `plan`.
  planned_step:
    include: stockham_passes
    template: stockham.wgsl.j2
    params:
      radix0: max(plan >> 6 & 63, 1)
      radix1: max(plan & 63, 1)
      last_radix: radix2 if radix2 > 1 else radix1
    specialize: last_radix
    grid: ceil_div(strands, together)

  # For strands that lie across memory, of which a load takes four or more.
  side_by_side:
    include: planned_step
    params:
      together: max(seats // (points // last_radix) // 4 * 4, 1)
      shift: ceil_div(32, together)

  bluestein:
    include: stockham_passes
    template: bluestein.wgsl.j2

  sixteens:
    template: sixteens.wgsl.j2
    params:
      together: held // points
    specialize: [points, together, held]
    workgroup: held // 16
    grid: ceil_div(strands, together)

  convolve:
    template: convolve.wgsl.j2
    params: {stage: "'whole'", points: columns, together: 1, held: columns, zero: 0}
    specialize: [points, together, held]
    workgroup: columns // 16
