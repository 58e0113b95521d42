op: concat
doc: Joins any number of tensors along an axis.
inputs:
  tensors: {shape: ..., variadic: true}
outputs:
  y: ...first[:along] + [sum([t.shape[axis] for t in tensors])] + first[along + 1:]
attrs:
  axis: {type: i32, default: 0, doc: The axis that grows.}
values:
  first: tensors[0].shape
  rank: len(first)
  along: axis % rank
assert:
  - {that: -rank <= axis < rank, else: the axis is out of range}
  - {that: "all([t.rank == rank for t in tensors])", else: the tensors must have one rank}
  - that: all([all([i == along or t.shape[i] == first[i] for i in range(rank)]) for t in tensors])
    else: the tensors must have the same size on every other axis
joins: {input: tensors, axis: along}
reference: reference.py:concat
check:
  cases:
    - {tensors: [[5, 1], [5, 2], [5, 0], [5, 1], [5, 3], [5, 9], [5, 1], [5, 1]], axis: 1}
    - {tensors: [[9, 301], [9, 2], [9, 0], [9, 119]], axis: 1}
    - {tensors: [[2, 3], [2, 0], [2, 5]], axis: 1}
    - {tensors: [[2, 4, 3, 4], [2, 8, 3, 4]], axis: 1}
    - {tensors: [[2, 3, 2, 5], [2, 3, 4, 5]], axis: -2}
    - {tensors: [[1, 3, 2, 2], [2, 3, 2, 2]]}
    - {tensors: [[2, 4], [2, 8], [2, 0], [2, 4], [2, 4], [2, 12], [2, 4], [2, 4], [2, 2052]], axis: 1}

parts:
  copy:
    params:
      # The variants for each width also serve the devices that have no more than 128 threads.
      threads: 256 if dtype in ['f32', 'f16'] else 128
      items: 4 if width == 4 and dtype.bytes > 1 else 8
      # The elements that are stored inside one step along the axis.
      inner: >-
        prod(first[along + 1:]) if layout == 'row_major' or rank < 3 or along < rank - 3
        else 1 if along == rank - 3 else prod(first[along + 1:]) * first[-3]
    when: width == 1 or all([t.shape[axis] * inner % width == 0 for t in tensors])
    # The fewest dispatches win, and then the fewest bindings.
    score: width - ceil_div(len(tensors), together) - together / 100
    strided: [tensors, y]
    steps:
      each:
        template: concat.wgsl.j2
        for: part in tensors
        together: together
        params:
          count: len(part)
          item_counts: "[t.size // width for t in part]"
          row_lengths: "[t.shape[axis] * inner // width for t in part]"
          before: sum([t.shape[axis] for t in tensors[:index]]) * inner // width
          columns: "[before + sum(row_lengths[:k]) for k in range(count)]"
          pitch: y.shape[axis] * inner // width
          groups: "[ceil_div(n, items * threads) for n in item_counts]"
          groups_before: "[sum(groups[:k]) for k in range(count)]"
          # Those lists as the shader has them. Their capacity is part of every call's upload.
          totals: {value: item_counts, max_length: 16}
          stretches: {value: row_lengths, max_length: 16}
          starts: {value: columns, max_length: 16}
          first_groups: {value: groups_before, max_length: 16}
        workgroup: threads
        grid: sum(groups)

  # For elements that share words. These kernels see y as `height` rows of `pitch` elements.
  shared_words:
    axes:
      dtype: all_widths
    exclude: not dtype.packed
    params:
      inner: prod(first[along + 1:])
      pitch: y.shape[axis] * inner
      height: prod(first[:along])

  some_rows:
    for: part in tensors
    together: together
    params:
      count: len(part)
      stretches: {value: "[t.shape[axis] * inner for t in part]", max_length: 16}
      before: sum([t.shape[axis] for t in tensors[:index]]) * inner
      starts: {value: "[before + sum(stretches[:k]) for k in range(count)]", max_length: 16}
    workgroup: 128

kernels:
  copy:
    include: copy
    axes:
      dtype: [f32, f16, all_widths]
      layout: [row_major, channels_last]
      width: [4, 1]
      together: [3, 7, 16]  # inputs in a dispatch; every device can bind 3, and WebGPU's 7
    exclude:
      - layout != 'row_major' and dtype not in ['f32', 'f16']
      - dtype not in ['f32', 'f16'] and (together == 7 or (together == 16 and width == 1))
      - {together: 7, width: 1}
      - dtype.packed and width == 1

  many:
    doc: The same for very many inputs, on a device that can bind them.
    include: copy
    axes:
      dtype: [f32, f16]
      width: [4, 1]
    params: {together: 64}
    steps:
      each:
        params:
          totals: {value: item_counts, max_length: 64}
          stretches: {value: row_lengths, max_length: 64}
          starts: {value: columns, max_length: 64}
          first_groups: {value: groups_before, max_length: 64}

  shifted:
    doc: For elements that share words, where the inputs do not start at whole vectors.
    include: shared_words
    axes:
      together: [3, 16]
    params:
      items: 4
    score: 0.5 - ceil_div(len(tensors), together) - together / 100 if pitch >= 60 * len(tensors) else -1e9
    steps:
      each:
        include: some_rows
        template: concat_shifted.wgsl.j2
        params:
          groups: "[ceil_div(height * (n // 4), items * 128) for n in stretches]"
          first_groups: {value: "[sum(groups[:k]) for k in range(count)]", max_length: 16}
        grid: sum(groups)
      ends:
        include: some_rows
        template: concat_ends.wgsl.j2
        grid: ceil_div(6 * height, 128), count

  rows:
    doc: The same for short rows, most of whose vectors hold several inputs.
    include: shared_words
    axes:
      together: [3, 16]
      threads: [128, 512, 1024]
    exclude: {threads: 1024, together: 3}
    when: len(tensors) <= together and 0 < pitch <= threads
    params:
      items: min(8, 4096 // threads) // dtype.bytes
      fours: threads // max(pitch, 1)
    # It serves f16 too, and takes that from `copy` only where the rows are many and its workgroups small.
    score: >-
      (0.5 if height >= 4096 and threads <= 512 else -0.25 if pitch < 256 * len(tensors) else -1)
      - together / 100 - threads / 1e4
    steps:
      each:
        include: some_rows
        template: concat_rows.wgsl.j2
        workgroup: threads
        grid: ceil_div(height, 4 * fours * items)

  packed:
    doc: The same for any rows and any number of inputs, where neither of those serves.
    include: shared_words
    params:
      items: 4
    score: -ceil_div(len(tensors), 3)
    steps:
      each:
        template: concat_packed.wgsl.j2
        for: part in tensors
        together: 3
        params:
          stretches: {value: "[t.shape[axis] * inner for t in part]", max_length: 3}
          before: sum([t.shape[axis] for t in tensors[:index]]) * inner
          starts: {value: "[before + sum(stretches[:k]) for k in range(len(part))]", max_length: 3}
          after: before + sum(stretches)
          row_vectors: (after - before + 6) // 4 if pitch - (after - before) >= 4 else 0
        workgroup: 128
        grid: ceil_div(height * row_vectors if row_vectors > 0 else y.vectors, 128 * items)
