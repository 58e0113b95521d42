# The kernels of a block format. docs/quantization.md says how to declare one.
#
# `matmul`, `normed_matmul` and `dequantize` are whole ops, for a format whose weight is one tensor of
# blocks. Each is built on a part called `any_...`, which leaves the weight's tensors to the op.
parts:
  # What a format may say of itself, besides its `decoder`.
  format:
    values:
      scale_span: 8  # so many consecutive weights share a scale and an offset: 8, 16 or 32
      has_offsets: true  # if not, every offset is 0
      half_scales: false  # f16 holds every scale exactly
      whole_codes: false  # every code is just as `byte_codes` or `packed_codes` gives it
      decode_work: 0  # beyond that of Q4_0, for the estimates. Q6_K has 1.
      rows_at_once: 4  # whose runs a thread has the registers for: 2, 4 or 8
      format_constant: 0  # any number that the decoder wants fixed when a pipeline is built
      packed: true
      zero: 0  # which the compiler cannot fold

  # For every step that includes format.wgsl.j2.
  decoding:
    specialize: [scale_span, has_offsets, format_constant]

  # The op has inputs `a` [..., K] and a weight of N rows.
  any_matmul:
    include:
      - format
      - common/activations.yaml:activation
      - common/product.yaml:values
    inputs:
      bias: {shape: N, optional: true}
      residual: {shape: "..., N", optional: true}
    outputs:
      y: ..., N
    fuse:
      - {op: add, input: bias, from: [a, b], along: -1}
      - {op: add, input: residual, from: [a, b]}
    vars:
      ragged: false  # whether K may be other than a multiple of 8
    values:
      M: prod(...)
      work: M * N * K
      runs: ceil_div(K, 32)
      depth_step: 32 if K % 32 == 0 else 8 if K % 8 == 0 else 1
      rows: M
      columns: N
      depth: K
      plain_operands: true
    typical:
      ...: 2..2048
      N: 512..16384
      K: 512..16384
    kernels:
      vector:
        doc: One row of `a`, at the speed that the weights can be read.
        include: [floats, matvec/matvec.yaml:matvec]
        # This is a rank, and for one row it is above every estimate of a time.
        score: (1 if M == 1 else -1e20) * preference
        params: {normed: false, gated: false, F: N}

      vector_dot:
        doc: The same, with the device's integer dot product.
        include: integer_dots
        score: (2 if suits else 0.5) if M == 1 else -1e20
        params: {normed: false, gated: false, F: N}
        specialize: has_residual

      rows:
        doc: A few rows of `a` at a time, with no workgroup memory in the loop.
        include: [decoding, common/product/estimates.yaml:rounds]
        template: rows.wgsl.j2
        axes:
          dtype: [f32, f16]
          tile: [{m: 4, n: 4, lanes: 32}]
        costs:
          like: quantized_matmul.rows
          micros: {round: 0.5}
        params:
          narrow: false
          workgroups: ceil_div(M, tile.m) * ceil_div(N, 4 * tile.n)
          rounds: ceil_div(runs, tile.lanes)
          slowdown: 1 + 0.4 * decode_work
        specialize: [depth_step, on_cpu]
        workgroup: tile.lanes, 128 // tile.lanes
        grid: ceil_div(M, tile.m), ceil_div(N, tile.n * workgroup.y)

      tiled:
        include: [on_product, common/product.yaml:tiled]
        axes:
          tile: [{name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}]
        costs: {like: quantized_matmul.tiled}

      fragments:
        include: [on_tensor_cores, common/product.yaml:fragments]
        axes:
          tile: [{name: 64x64x64, m: 64, n: 64, k: 64, tm: 16, tn: 32, run: 16, quads: false}]
        costs: {like: matmul.fragments}
        params:
          slowdown: 1000 if on_cpu else 2  # an allowance for decoding

      mma:
        include: [in_halves, common/product.yaml:mma]
        axes:
          tile:
            - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1, run: 16, quads: true}
            - {name: 128x128x64, m: 128, n: 128, k: 64, slices: 1, run: 16, quads: true}
            - {name: 40x128x256, m: 40, n: 128, k: 256, slices: 2, run: 32, quads: true}
            - {name: 16x32x512, m: 16, n: 32, k: 512, slices: 4, run: 32, quads: false}
        costs: {like: quantized_matmul.mma}

      mma_split:
        include: [in_halves, common/product.yaml:mma_split]
        axes:
          tile:
            - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1, run: 16, quads: false}
            - {name: 80x128x128, m: 80, n: 128, k: 128, slices: 2, run: 16, quads: false}
        costs: {like: quantized_matmul.mma_split}

      decoded:
        doc: For many rows, the weights are decoded once into f16 scratch, and not for each tile.
        include: [on_tensor_cores, common/product.yaml:padded]
        axes:
          tile:
            - {name: 144x256x64, m: 144, n: 256, k: 64, slices: 1, run: 8, quads: true}
            - {name: 160x128x64, m: 160, n: 128, k: 64, slices: 2, run: 8, quads: true}
        costs: {like: quantized_matmul.decoded}
        params:
          as_bytes: whole_codes
          copies_left: false
          four_columns: true
          row_step: 8
          elements: K * (M + N)
        specialize: half_scales

  on_product:
    include: decoding
    product: operands.wgsl.j2
    when: not wide_stores or N % 4 == 0
    params:
      as_bytes: false
      wide_stores: false
      narrow: false
      elements: K * (M + N // 4)  # in those of `a`
    specialize: [depth_step, activation, has_bias, has_residual]

  # A thread decodes `tile.run` weights of a row at a time, and rounds them to f16. With
  # `tile.quads`, it stores four results at once.
  on_tensor_cores:
    include: on_product
    params:
      right_run: tile.run
      wide_stores: tile.quads

  # The same, decoding two weights at a time in f16. A scale may be subnormal there, so this is for
  # devices that are known to keep those.
  in_halves:
    include: on_tensor_cores
    costs:
      micros: {decode: tile.n * tile.k / 40000}
    params:
      as_bytes: whole_codes
      first_step: cost.decode * (decode_work * rounds * load)
    specialize: half_scales

  # One row, in floats.
  floats:
    include: decoding
    params: {large_runs: rows_at_once < 8}
    specialize: depth_step

  # One row, with the device's integer dot product. It keeps more of `a` than f16 does, and too little for f32.
  integer_dots:
    include: [decoding, common/registers.yaml:registers]
    template: one_row.glsl.j2
    requires: dot_product
    axes:
      dtype: [f16]
    when:
      - whole_codes
      - K > 0 and K % 8 == 0
      - device.min_subgroup_size == lanes and lanes >= 8
    params:
      as_bytes: true
      lanes: device.subgroup_size
      rounds: max(ceil_div(runs, min(512, 32 * max(lanes, 1), device.max_workgroup_threads)), 1)
      subgroups: max(ceil_div(runs, rounds * max(lanes, 1)), 1)
      threads: subgroups * max(lanes, 8)
      all_live: rounds * threads == runs
      # The workgroups that fit the device at once share out the rows, so that `a` is prepared few
      # times. With large runs it is not known how many fit, so there the workgroups are short.
      room: 64
      most_rows: min(room, threads, room if rows_at_once == 8 else max(threads // 64 * 8, 16))
      share: max(ceil_div(N, max(512 // threads, 1) * device.multiprocessors), 1)
      group_rows: round_up(ceil_div(share, ceil_div(share, most_rows)), rows_at_once)
      # Other makes have too few registers for subgroups of full width, or no such instruction.
      suits: many_registers and 4 * runs >= 3 * rounds * threads and scale_span > 8
    specialize: [depth_step, has_bias, lanes, subgroups, rounds, all_live]
    strided: [y]
    workgroup: threads
    grid: M, ceil_div(F, group_rows // (2 if gated else 1))

  # The op has inputs `a` [..., K], `norm_scale` [K] and a weight of N rows.
  any_normed_matmul:
    include: [format, matvec/matvec.yaml:normed]
    values:
      runs: ceil_div(K, 32)
      depth_step: 32 if K % 32 == 0 else 8
    kernels:
      vector: {include: floats}
      # Preparing `a` takes longer here, and a thread with few rows does not gain that back.
      vector_dot: {include: integer_dots, score: 2 if suits and share >= 4 else 0.5, specialize: gated}

  # The op has a weight whose leading dimensions are its rows, each of K weights.
  any_dequantize:
    include: format
    inputs:
      indices:
        shape: ...
        dtype: i32
        optional: true
        independent: true
        doc: The rows to give, if not all. A negative index counts from the end.
    outputs:
      y: ...(indices.shape if has_indices else ...), K
    values:
      table_rows: prod(...)
      work: y.size
    assert:
      - {that: not has_indices or len(...) == 1, else: "with `indices`, the weight must be a matrix"}
    faults:
      index: an index is out of range for the rows of the weight
    check:
      ranges: {indices: [-table_rows, table_rows - 1]}
    kernels:
      direct:
        include: decoding
        template: dequantize.wgsl.j2
        axes:
          dtype: [f32, f16]
        params:
          rows_each: 4
          width: 8 if dtype == 'f16' else 4
          pieces: K // width
          result_rows: y.size // max(K, 1)
        specialize: has_indices
        workgroup: 128
        grid: ceil_div(ceil_div(result_rows, rows_each) * pieces, 128)

  # A weight that is one tensor of blocks. The format gives `block_size`, `field_bytes` and `fields`.
  blocks:
    values:
      block_bytes: sum(field_bytes)
      block_count: weight.size // block_bytes

  planes:
    prepack:
      weight: {op: split_fields, attrs: {sizes: field_bytes}}

  matmul:
    include: [blocks, any_matmul]
    doc: |
      y = activation(a @ w.T + bias + residual), where each row of w [N, K] is a series of blocks in
      the format that the op is named for. Sums are kept in f32.
    inputs:
      a: ..., K
      weight: {shape: "N, K // block_size * block_bytes", dtype: u8, doc: The bytes of the blocks.}
    values:
      row_blocks: K // block_size
    assert:
      - {that: K % block_size == 0, else: K must be a whole number of blocks}
    kernels:
      vector: {include: planes}
      vector_dot: {include: planes, specialize: row_blocks}
      rows: {include: planes}
      tiled: {include: planes}
      fragments: {include: planes}
      mma: {include: planes}
      mma_split: {include: planes}
      decoded: {include: planes}

  # The op names the format's product, as in `replaces: {product: "matmul_q4_0(normed, weight, bias)"}`.
  normed_matmul:
    include: [blocks, any_normed_matmul]
    doc: "`normed_matmul` for a weight whose rows are blocks, in the format that the op is named for."
    inputs:
      a: ..., K
      norm_scale: K
      weight: {shape: "N, K // block_size * block_bytes", dtype: u8, doc: The bytes of the blocks.}
    values:
      row_blocks: K // block_size
    assert:
      - {that: K % block_size == 0, else: K must be a whole number of blocks}
    kernels:
      vector: {include: planes}
      vector_dot: {include: planes, specialize: row_blocks}

  dequantize:
    include: [blocks, any_dequantize]
    doc: The floats that rows of blocks stand for, in the format that the op is named for.
    inputs:
      weight: {shape: "..., row_bytes", dtype: u8, doc: The bytes of the blocks.}
    attrs:
      dtype: {type: enum, values: [f32, f16], default: f32, doc: That of the result.}
    values:
      row_blocks: row_bytes // block_bytes
      K: row_blocks * block_size
    assert:
      - {that: row_bytes % block_bytes == 0, else: a row must be a whole number of blocks}
    kernels:
      direct: {include: planes}
