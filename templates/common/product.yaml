# The tiled product, which docs/products.md describes. For each of `batches`, it multiplies a
# [rows, depth] matrix by a [depth, columns] one. The op defines those names, and a kernel's `product`
# file says where the elements are and what to do with a sum.
#
# This file has the forms, each of which is a whole kernel. product/estimates.yaml has their scores.
# A workgroup computes tile.m x tile.n results, and takes tile.k of the depth in each round.
parts:
  # For an op: a kernel of every form.
  product:
    include: values
    values:
      work: batches * rows * columns * depth
    kernels:
      tiled: {include: tiled}
      split: {include: split}
      matvec: {include: matvec}
      small: {include: small}
      fragments: {include: fragments}
      padded: {include: padded}
      workgroup_matrix: {include: workgroup_matrix}

  # For an op that lists its own kernels.
  values:
    values: &implied
      batches: 1
      across: false  # the right operand's neighbouring elements are in a row, not in a column
      plain_operands: false  # both operands are matrices in memory, so a thread keeps little to find them
      batched: batches > 1
      quads: ceil_div(columns, 4)
      on_cpu: device.kind == 'cpu'
      zero: 0  # added to a loop's bound, it keeps a software driver from unrolling the loop
  # The same for one kernel, where an op's kernels see it as different products.
  kernel_values:
    params: *implied

  # What the forms share.

  runs:  # how many elements the `product` file loads at a time
    params:
      left_run: 4
      right_run: left_run
      across_run: left_run
      even: depth % tile.k == 0
    specialize: [even, across, batched, on_cpu]

  tiles:
    include: [runs, product/estimates.yaml:tiles]
    steps:
      product:
        workgroup: threads
        grid: ceil_div(columns, tile.n), ceil_div(rows, tile_rows), batches * splits

  tensor_cores:
    include: [product/estimates.yaml:tensor_cores, tiles]
    axes: {dtype: [f16]}
    params: {tensor_cores: true, left_run: 8}

  # The `product` step leaves its sums in `partial`, and a last one adds those up and stores them.
  partial_sums:
    params:
      team: 8 if splits > 12 else 1
    scratch:
      partial: splits, batches, rows, 4 * quads
    steps:
      product: {}
      sum:
        template: product/add_splits.wgsl.j2
        workgroup: 128
        grid: ceil_div(batches * rows * quads * team, 128)

  # Split-K, to include before a form. Where the tiles are too few to fill the device, each is
  # computed by several workgroups, over a `chunk` of the depth each.
  split_k:
    include: [partial_sums, product/estimates.yaml:split_k]
    when: depth > granule
    params:
      granule: tile.k
      aim: min(device.multiprocessors * cost.resident // tiles, depth // (2 * granule), 256)
      chunk: round_up(ceil_div(depth, max(aim, 2)), granule)
      splits: ceil_div(depth, chunk)

  # A first step evaluates the operands into f16 scratch, padded to whole tiles.
  copies:
    include: product/estimates.yaml:copies
    when: depth > 0 and left_copy.size + right_copy.size <= 1 << 28
    params:
      copies_left: true
      copies_right: true
      four_columns: false  # a thread copies a run of each, which pays where they share work
      turns: across_run == 4  # a form with such short runs is faster once the depth is contiguous
      copy_across: across and not turns
      padded_rows: round_up(rows, tile_rows)
      padded_columns: round_up(columns, tile.n)
      padded_depth: round_up(depth, tile.k)
    scratch:
      left_copy: {shape: "batches if copies_left else 0, padded_rows, padded_depth", dtype: f16}
      right_copy:
        shape: >-
          batches if copies_right else 0,
          padded_depth if copy_across else padded_columns, padded_columns if copy_across else padded_depth
        dtype: f16
    specialize: [copies_left, copies_right]
    steps:
      copy:
        template: product/copy.wgsl.j2
        params: {copying: true}
        workgroup: 256
        grid: ceil_div(left_copy.size // 8 + right_copy.size // (32 if turns and (across or four_columns) else 8), 256)

  # The forms.

  tiled:
    doc: Tiles of both operands pass through workgroup memory, and sums stay in registers.
    include: tiles
    costs: {like: matmul.tiled}
    axes:
      dtype: [f32, f16]
      tile:  # a thread keeps tm x tn sums
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    params:
      sums: tile.tm * tile.tn
      threads: tile.m * tile.n // sums
      rolled: on_cpu or (few_registers and (not plain_operands or (narrow and dtype == 'f16')))
    specialize: rolled
    steps:
      product: {template: product/tiled.wgsl.j2}

  sliced:
    doc: Teams in a workgroup share out the depth, so that few tiles still keep many threads busy.
    include: tiled
    costs: {like: matmul.sliced}
    axes:
      tile: [{name: 32x32x64, m: 32, n: 32, k: 64, tm: 4, tn: 4, slices: 4}]
    params:
      threads: tile.m * tile.n // sums * tile.slices
      # In a deep round, a thread keeps its place in more lines of the operands.
      kept: sums + (tile.k // 4 if few_registers and not plain_operands else 0)

  split:
    doc: Several workgroups share out the depth, for a small result with a long sum.
    include: [split_k, tiled]
    costs: {like: matmul.split}
    axes:
      tile: [{name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}]

  last_resort:
    doc: The product and its store apart, within 128 threads, 16 KiB and 4 bindings, however slowly.
    include: [partial_sums, runs]
    axes:
      dtype: [f32, f16]
      tile: [{name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}]
    params: {threads: 64, splits: 1, chunk: depth, narrow: true, binds_operands: false, rolled: on_cpu}
    specialize: rolled
    score: -1e30
    steps:
      product:
        template: product/tiled.wgsl.j2
        workgroup: threads
        grid: ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches

  matvec:
    doc: For a few rows, where the time goes into reading the right operand.
    include: [product/estimates.yaml:matvec, tiles]
    costs: {like: matmul.matvec}
    axes:
      dtype: [f32, f16]
      tile: [{name: 4x256, rows: 4, threads: 256}]
    params:
      left_run: 4 if narrow else 8
      across_run: 4
      deep: 2 * left_run if tile.threads > 256 else left_run  # the rows that a thread loads at once
      even: depth % max(deep, right_run) == 0
      passes: ceil_div(rows, tile.rows) * batches
      # A workgroup is `width` quads of columns wide, and its other threads split the depth. It is as
      # wide as still fills the device or, with the depth contiguous, as leaves no thread idle.
      room: quads * passes // device.multiprocessors
      filling: 32 if room >= 60 else 16 if room >= 30 else 8 if room >= 15 else 4 if room >= 7 else 2
      reach: depth * 8 // max(right_run, 8)
      busy: 1 if reach > 1024 else 2 if reach > 512 else 4 if reach > 256 else 8 if reach > 128 else 32
      width: >-
        min(filling * (2 if tile.threads > 256 else 1) if across
        else max(busy, filling // 2) * tile.threads // 256, 2 ** log2(2 * max(quads, 1) - 1))
    specialize: width
    steps:
      product:
        template: product/matvec.wgsl.j2
        workgroup: tile.threads
        grid: ceil_div(quads, width), ceil_div(rows, tile.rows), batches * splits

  matvec_split:
    doc: The same, with the depth shared out among workgroups.
    include: [split_k, matvec]
    costs: {like: matmul.matvec_split}
    params: {granule: 2048}

  small:
    doc: A thread for every four results, for matrices that are smaller or thinner than any tile.
    include: [product/estimates.yaml:small, runs]
    costs: {like: matmul.small}
    axes:
      dtype: [f32, f16]
    params:
      even: depth % 4 == 0
    steps:
      product:
        template: product/small.wgsl.j2
        workgroup: 128
        grid: workgroups

  fragments:
    doc: Tensor cores through VK_KHR_cooperative_matrix, at any shape and number of lanes.
    include: tensor_cores
    costs: {like: matmul.fragments}
    axes:
      tile:  # a subgroup keeps tm x tn sums
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 16, tn: 32}
    when:
      - device.min_subgroup_size == lanes and fragment_m > 0
      # Devices with short fragments have the registers for few of them.
      - fragment_m >= 16 or tile.tm * tile.tn <= 512
    params:
      lanes: device.subgroup_size
      subgroups: tile.m * tile.n // (tile.tm * tile.tn)
      threads: subgroups * lanes
      # The vectors of workgroup memory through which a subgroup stores a fragment.
      room: max((tile.m + tile.n) * (tile.k // 8 + 1) // subgroups, 80)
      square: 16 if 16 in device.matrix_sizes else 8 if 8 in device.matrix_sizes else 0
      shapes: device.matrix_shapes
      # Failing a square shape, where those that suit this tile start, the largest first.
      suitable: >-
        [3 * i for i in range(len(shapes) // 3 if square == 0 else 0)
        if tile.tm % shapes[3 * i] + tile.tn % shapes[3 * i + 1] + tile.k % shapes[3 * i + 2] == 0
        and shapes[3 * i + 1] % 8 + shapes[3 * i + 2] % 8 == 0
        and shapes[3 * i] * (shapes[3 * i + 1] // 4 + 1) <= room]
      fragment: shapes[suitable[0]:suitable[0] + 3] if len(suitable) > 0 else [square, square, square]
      fragment_m: fragment[0]
      fragment_n: fragment[1]
      fragment_k: fragment[2]
      # A lane keeps its share of the sums and of the next round's runs. With 8 columns to a
      # fragment, it has the registers for no tile at all.
      kept: (tile.tm * tile.tn + (tile.m + tile.n) * tile.k // (subgroups * (1 if narrow else 2))) // max(lanes, 1)
      spilling: 1 if not few_registers else 32 if fragment_n == 8 else 4 if kept > most_kept else 1
      # A software driver only imitates tensor cores. Where `mma` runs, it wins a near tie.
      slowdown: 1000 if on_cpu else 1.12 if 'cooperative_matrix2' in device.features else 1
    specialize: [fragment_m, fragment_n, fragment_k, lanes]
    steps:
      product: {template: product/fragments.glsl.j2}

  fragments_split:
    doc: The same tensor cores, with the depth shared out among workgroups.
    include: [split_k, fragments]
    costs: {like: matmul.fragments_split}
    axes:
      tile: [{name: 16x128x64, m: 16, n: 128, k: 64, tm: 16, tn: 32}]

  mma:
    doc: NVIDIA's tensor cores, with the right operand loaded straight into fragments.
    include: [product/estimates.yaml:mma, tensor_cores, registers.yaml:nvidia_fragments]
    costs: {like: matmul.mma}
    axes:
      tile:  # `slices` teams share out each round, and m is the most rows
        - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1}
        - {name: 80x128x128, m: 80, n: 128, k: 128, slices: 2}
        - {name: 32x32x256, m: 32, n: 32, k: 256, slices: 4}
    when: device.subgroup_size == 32
    params:
      across_run: 4
      row_step: 16 if tile.m > 48 else 8
      threads: (tile.n if tile.n > 32 else max(tile.m, 32)) * tile.slices
      # A tile of more than 32 columns has as few rows as still take no more waves of workgroups.
      # Each height is a pipeline, so they come in steps.
      strips: max(ceil_div(columns, tile.n) * batches, 1)
      waves: max(ceil_div(strips * ceil_div(rows, tile.m), device.multiprocessors), 1)
      tiles_down: waves * device.multiprocessors // strips
      tile_rows: >-
        tile.m if tile.n == 32
        else round_up(max(ceil_div(rows, max(tiles_down, 1)), tile.m // 3), row_step)
    specialize: tile_rows
    steps:
      product: {template: product/mma.glsl.j2}

  mma_split:
    doc: The same tensor cores, with the depth shared out among workgroups.
    include: [split_k, mma]
    costs: {like: matmul.mma_split}
    axes:
      tile:
        - {name: 64x128x64, m: 64, n: 128, k: 64, slices: 1}
    params:
      tiles_down: ceil_div(rows, tile.m)

  padded:
    doc: "`mma` on copies of the operands, where copying costs less than loading them as they are."
    include: [copies, mma]
    costs: {like: matmul.padded}
    params: {straddles: false, shuffles: across and not copies_right}

  workgroup_matrix:
    doc: Tensor cores through VK_NV_cooperative_matrix2, on copies of the operands.
    include: [copies, partial_sums, tensor_cores]
    costs:
      like: matmul.copied_matrix
      micros: {summed_megabyte: 150}
    axes:
      tile: [{name: 128x256x32, m: 128, n: 256, k: 32, threads: 256, unroll: 8}]
    when: device.subgroup_size == 32
    params:
      threads: tile.threads
      other_steps: cost.summed_megabyte * (4e-6 * partial.size / device.multiprocessors)
    steps:
      copy: {}
      product: {template: product/workgroup_matrix.glsl.j2}
