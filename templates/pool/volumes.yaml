# Windows that slide over three axes. For fewer, give the first ones a size of 1.
family:
  max_pool_indices:
    doc: |
      For each window of a volume, the row-major index in x of its largest value.
      That is the first of equal ones, or the first NaN, or -1 if the window lies wholly in the padding.
    reference: reference.py:max_pool_indices
    inputs:
      x: N, C, D, H, W
    outputs:
      y: {shape: "N, C, counts[0], counts[1], counts[2]", dtype: i32}
    attrs:
      ceil_mode:
        type: bool
        default: false
        doc: Keep a last window that overhangs the padding, unless it starts past the input.
    values:
      sides: {value: "[D, H, W]", length: 3}
      moves: "[ceil_div(room[i], stride[i]) if ceil_mode else room[i] // stride[i] for i in range(3)]"
      counts:
        value: "[moves[i] + (0 if ceil_mode and moves[i] * stride[i] >= sides[i] + padding[i] else 1) for i in range(3)]"
        length: 3
      work: y.size * prod(window)
    assert:
      - {that: min(counts) > 0, else: the window is larger than the padded input}
    kernels:
      direct:
        include: direct
        template: indices.wgsl.j2
        params: {deep: "min(window[0], D)", rows: "min(window[1], H)", columns: "min(window[2], W)"}
    check:
      cases:
        - {x: [2, 3, 1, 9, 7], window: [1, 3, 3], stride: 2, padding: [0, 1, 1]}
        - {x: [1, 2, 5, 8, 11], window: [2, 2, 3], stride: [1, 3, 2], dilation: [2, 1, 2], ceil_mode: true}
  col2im:
    doc: Adds each window's values into its place in a volume, as PyTorch's `fold` does for images.
    reference: reference.py:col2im
    inputs:
      x: {shape: "N, C, taps, L", doc: The values of each of L windows.}
    outputs:
      y: N, C, size[0], size[1], size[2]
    attrs:
      size: {type: u32, length: 3, doc: "The volume's depth, height and width."}
    values:
      sides: {value: size, length: 3}
      counts: {value: "[room[i] // stride[i] + 1 for i in range(3)]", length: 3}
      work: x.size + y.size
    assert:
      - {that: min(counts) > 0, else: the window is larger than the padded volume}
      - {that: taps == prod(window), else: "`x` must have a value for each tap of the window"}
      - {that: L == prod(counts), else: "`x` must have a column for each window that fits"}
    kernels:
      direct:
        include: direct
        template: col2im.wgsl.j2
        params:
          # The most windows that cover one place.
          covers: "[min(counts[i], dilation[i] * (window[i] - 1) // stride[i] + 1) for i in range(3)]"
          deep: covers[0]
          rows: covers[1]
          columns: covers[2]
    check:
      cases:
        - {x: [2, 3, 9, 20], size: [1, 9, 7], window: [1, 3, 3], stride: 2, padding: [0, 1, 1]}
        - {x: [1, 2, 12, 36], size: [5, 8, 11], window: [2, 2, 3], stride: [1, 3, 2], dilation: [2, 1, 2]}

attrs:
  window: {type: u32, length: 3, min: 1, doc: "Depth, height and width."}
  stride: {type: u32, length: 3, default: 1, min: 1, doc: Along each axis.}
  padding: {type: u32, length: 6, default: 0, doc: "Before each axis, then after each; or the first three."}
  dilation: {type: u32, length: 3, default: 1, min: 1, doc: Along each axis.}
values:
  # How far a window can slide.
  room: "[sides[i] + padding[i] + padding[3 + i] - dilation[i] * (window[i] - 1) - 1 for i in range(3)]"

parts:
  direct:
    axes:
      dtype: [f32, f16]
    params:
      before: {value: "padding[:3]", length: 3}
      dilated: max(dilation) > 1
      flat: sides[0] == 1 and counts[0] == 1 and window[0] == 1
    specialize: [deep, rows, columns, dilated, flat]
