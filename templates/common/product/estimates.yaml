# The scores of the forms in ../product.yaml. Each is minus an estimate of the time, in microseconds.
# The costs here are rough guesses, and what was measured is in devices/*/costs.toml.
parts:
  # A kernel says how many `workgroups` it starts, how many `rounds` each takes, and how many
  # `elements` it reads.
  rounds:
    include: ../registers.yaml:registers
    costs:
      micros:
        launch: 3
        workgroup: 0.2  # to start one, and to store its results
        round: 0.02  # the arithmetic of one round
        latency: 0.3  # the wait for a round's loads, which resident workgroups share
        megabyte: 10  # for one multiprocessor to read
        narrow_launch: 0.1  # what narrow loads and stores add to those terms
        narrow_workgroup: 0.01
        narrow_round: 0.02
        narrow_latency: 0.1
      counts:
        resident: 2  # the workgroups that a multiprocessor runs at once
    params:
      narrow: true  # it loads or stores one element at a time
      sums: 0  # that a thread keeps in registers
      kept: sums  # those, and any other values that it keeps for a whole round
      spilling: 4 if kept > 32 and kept > most_kept else 1
      # The busiest multiprocessor gets `load` workgroups. In a round it does the arithmetic of each,
      # and waits for loads once for every `resident` of them.
      load: ceil_div(workgroups, device.multiprocessors)
      each_workgroup: cost.workgroup + narrow * cost.narrow_workgroup
      each_round: >-
        (cost.round + narrow * cost.narrow_round) * load
        + (cost.latency + narrow * cost.narrow_latency) * ceil_div(load, cost.resident)
      elements: depth * (rows + columns) * batches
      # What one element adds to each multiprocessor's reading.
      megabytes: (2e-6 if dtype == 'f16' else 4e-6) / device.multiprocessors
      reading: cost.megabyte * (elements * megabytes)
      slowdown: 1  # for devices that a kernel is known not to suit
      first_step: 0  # the time of a dispatch before the product's
      other_steps: 0  # and of any others
    score: >-
      -(cost.launch + each_workgroup * load + rounds * each_round + reading) * (slowdown * spilling)
      - (first_step + other_steps + narrow * cost.narrow_launch)

  # For a kernel with a workgroup for each tile of the result.
  tiles:
    include: rounds
    costs:
      per: tile
      micros:
        workgroup: tile.m * tile.n / 4000
        round: tile.m * tile.n * tile.k / 200000
        narrow_round: tile.m * tile.n * tile.k / 1000000
    params:
      tile_rows: tile.m
      tiles: ceil_div(columns, tile.n) * ceil_div(rows, tile_rows) * batches
      workgroups: tiles * splits
      splits: 1
      chunk: depth
      rounds: ceil_div(chunk, tile.k)

  tensor_cores:
    include: tiles
    costs:
      micros:
        round: tile.m * tile.n * tile.k / 1500000

  mma:
    include: tensor_cores
    costs:
      micros:
        narrow_workgroup: tile.m * tile.n / 4000
        across: tile.n * tile.k / 200000  # what a round costs besides, to transpose in registers
        unaligned: tile.k / 1000  # and where the operands' lines straddle those of the cache
        uncached: 20  # what a megabyte costs besides, once the operands are past the cache
        setup: 0.3  # what a workgroup costs, however few rows it has
      counts:
        resident: 1 if tile.n * tile.slices > 128 else 2
    params:
      fill: tile_rows / tile.m
      shuffles: across
      straddles: depth % 32 != 0 or (across and columns % 32 != 0)
      each_workgroup: cost.setup + (cost.workgroup + narrow * cost.narrow_workgroup) * fill
      each_round: >-
        (cost.round * fill + narrow * cost.narrow_round + shuffles * cost.across + straddles * cost.unaligned) * load
        + (cost.latency + narrow * cost.narrow_latency) * ceil_div(load, cost.resident)
      reading: cost.megabyte * (elements * megabytes) + cost.uncached * max(elements * megabytes - 0.2, 0)

  split_k:
    costs:
      micros:
        split: 0.05  # for a thread to add one more part
    params:
      other_steps: cost.split * ceil_div(splits, team)

  copies:
    costs:
      micros:
        copied_megabyte: 100
    params:
      first_step: cost.copied_megabyte * ((left_copy.size + right_copy.size) * megabytes)

  matvec:
    include: tiles
    costs:
      micros:
        workgroup: tile.rows * tile.threads / 2000
        round: tile.rows * tile.threads / 10000
        narrow_round: tile.rows * tile.threads / 10000
        uncached: 20  # what a megabyte costs besides, once the right operand is past the cache
        uncached_pieces: 30  # the same where it is read in short pieces
      counts: {cache_kilobytes: 100}  # for each multiprocessor
    params:
      tile_rows: tile.rows
      tiles: ceil_div(quads, width) * passes
      rounds: ceil_div(chunk * width, tile.threads * right_run)
      # With several rows the sums set the pace, and f16 has twice as many for each byte.
      pace: (2 if dtype == 'f16' and tile.rows > 1 else 1) + tile.rows / (4 * width)
      spilled: max(elements * megabytes - cost.cache_kilobytes / 1000, 0)
      reading: >-
        cost.megabyte * (passes * depth * 4 * quads * megabytes * pace)
        + spilled * (cost.uncached_pieces if across and width < 16 else cost.uncached)
      spilling: 4 if pooled_registers and tile.threads > 256 else 1
      # Idle rows cost a large GPU nothing, so a fit there cannot see what they cost a small one.
      slowdown: (2 if device.multiprocessors > 64 else 4) if rows == 1 and tile.rows > 1 else 1

  small:
    include: rounds
    costs:
      micros:
        round: 0.1
        scattered: 0.005  # for each further line of the cache that a round's loads touch
      counts: {resident: 8}
    params:
      workgroups: ceil_div(batches * rows * quads, 128)
      rounds: ceil_div(depth, 4)
      lines: (32 / max(quads, 1) + (0 if across else (12 if narrow else 4) * min(quads, 32))) * min(depth, 32) / 32
      reading: cost.megabyte * (elements * megabytes) + cost.scattered * (rounds * load * lines)
      slowdown: 2 if rows == 1 and depth > 512 else 1  # `matvec` shares such a sum among threads
