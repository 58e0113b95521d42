# What the kernels of a tiled matrix product share. For each of `batches`, it multiplies a
# [rows, depth] matrix by a [depth, columns] one, and the op or the kernel defines those four names.
#
# A workgroup computes tile.m x tile.n results, taking tile.k of the depth in each round. A `vector`
# variant loads several elements at once, and any other is `narrow`.
parts:
  # For the op: the names that gemm.wgsl.j2 and gemm.glsl.j2 read.
  values:
    values:
      quads: ceil_div(columns, 4)
      on_cpu: device.kind == 'cpu'
      zero: 0  # added to a loop's bound, it keeps a software driver from unrolling the loop

  # The score is minus an estimate of the time, in microseconds. The kernel says how many
  # `workgroups` it starts, how many `rounds` each takes, and how many `elements` it reads.
  estimate:
    costs:  # Rough guesses. What was measured is in devices/*/costs.toml.
      per: tile
      micros:
        launch: 3
        workgroup: tile.m * tile.n / 4000  # to start one, and to store its results
        round: tile.m * tile.n * tile.k / 200000  # the arithmetic of one round
        latency: 0.3  # the wait for a round's loads, which resident workgroups share
        megabyte: 10  # for one multiprocessor to read
        narrow_launch: 0.1  # what narrow loads add to those terms
        narrow_round: tile.m * tile.n * tile.k / 1000000
        narrow_latency: 0.1
      counts:
        resident: 2  # the workgroups that a multiprocessor runs at once
    params:
      narrow: not vector
      # The busiest multiprocessor gets `load` workgroups. In a round it does the arithmetic of each,
      # and waits for loads once for every `resident` of them.
      load: ceil_div(workgroups, device.multiprocessors)
      each_round: >-
        (cost.round + narrow * cost.narrow_round) * load
        + (cost.latency + narrow * cost.narrow_latency) * ceil_div(load, cost.resident)
      # What one element adds to each multiprocessor's reading.
      megabytes: (2e-6 if dtype == 'f16' else 4e-6) / device.multiprocessors
      reading: cost.megabyte * (elements * megabytes)
      slowdown: 1  # for devices that a kernel is known not to suit
      other_steps: 0  # the time of a kernel's further dispatches
    score: >-
      -(cost.launch + cost.workgroup * load + rounds * each_round + reading) * slowdown
      - (other_steps + narrow * cost.narrow_launch)

  # For a kernel with a workgroup for each tile of the result.
  tiles:
    include: estimate
    params:
      tiles: ceil_div(columns, tile.n) * ceil_div(rows, tile.m) * batches
      workgroups: tiles
      splits: 1
      chunk: depth
      rounds: ceil_div(chunk, tile.k)
      elements: depth * (rows + columns) * batches

  # For the kernel or step that computes those tiles.
  dispatch:
    workgroup: threads
    grid: ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches * splits

  # For gemm.wgsl.j2, where a thread keeps tile.tm x tile.tn sums in registers.
  registers:
    include: tiles
    params:
      threads: tile.m * tile.n // (tile.tm * tile.tn)

  # The same with tile.slices teams in a workgroup, each of which sums a slice of every round.
  sliced:
    include: tiles
    params:
      threads: tile.m * tile.n // (tile.tm * tile.tn) * tile.slices

  # For any kernel on tensor cores.
  tensor_cores:
    include: tiles
    costs:
      micros: {round: tile.m * tile.n * tile.k / 1500000}

  # For gemm.glsl.j2, where a subgroup keeps tile.tm x tile.tn sums in square fragments.
  fragments:
    include: tensor_cores
    when:
      - fragment in device.matrix_sizes and (fragment == 16 or tile.tm * tile.tn <= 512)
      - device.min_subgroup_size == lanes
    params:
      fragment: 16 if 16 in device.matrix_sizes else 8
      lanes: device.subgroup_size
      threads: tile.m * tile.n // (tile.tm * tile.tn) * lanes
      slowdown: 1000 if on_cpu else 1  # a software driver only imitates tensor cores

  # Split-K. Where the tiles are too few to fill the device, each is computed by several workgroups,
  # over a `chunk` of the depth each. Their sums go to `partial`.
  split:
    include: tiles
    when: depth > tile.k
    costs:
      micros: {split: 0.05}  # to add one more part
    params:
      aim: min(device.multiprocessors * cost.resident // tiles, depth // (2 * tile.k), 32)
      chunk: round_up(ceil_div(depth, max(aim, 2)), tile.k)
      splits: ceil_div(depth, chunk)
      workgroups: tiles * splits
      other_steps: cost.split * splits
    scratch:
      partial: splits, batches, rows, 4 * quads

  # For the step that then adds up `partial` and finishes the results.
  add_splits:
    specialize: activation
    workgroup: 128
    grid: ceil_div(batches * rows * quads, 128)

  # For a kernel that serves every call within 128 threads, 16 KiB and 4 bindings, however slowly.
  last_resort:
    score: -1e30
