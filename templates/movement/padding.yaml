parts:
  # A kernel that pads and crops. The op gives `pads`, and `kept`, the sizes that are left of x. The
  # kernel gives `repeats`, which tells that the innermost axis is padded with values of x.
  padding:
    template: movement/pad.wgsl.j2
    params:
      # From here on, axes are counted in the order in which they are stored.
      order: >-
        range(x.rank) if layout == 'row_major' or x.rank < 3
        else range(x.rank - 3) + [x.rank - 2, x.rank - 1, x.rank - 3]
      x_sizes: "[x.shape[i] for i in order]"
      y_sizes: "[y.shape[i] for i in order]"
      kept_sizes: "[kept[i] for i in order]"
      leading: "[pads[i] for i in order]"
      changed: "[i for i in range(x.rank) if leading[i] != 0 or pads[x.rank + order[i]] != 0]"
      # The first axis of each run, and the one after its last.
      heads: "[0] + [i for i in range(1, x.rank) if i in changed or i - 1 in changed]"
      ends: heads[1:] + [x.rank]
      depth: len(heads)
      extents: "[prod(y_sizes[heads[r]:ends[r]]) for r in range(depth)]"
      inside: "[prod(kept_sizes[heads[r]:ends[r]]) for r in range(depth)]"
      before: "[max(leading[i], 0) if i in changed else 0 for i in heads]"
      moves: "[prod(x_sizes[end:]) for end in ends]"
      origin: sum([min(max(-leading[i], 0), x_sizes[i]) * strides(x_sizes)[i] for i in changed])
      narrow: extents[-1] < 3 or depth > 2
      # Each vector of y is one of x, or is all filler.
      aligned: >-
        not repeats and all([n % 4 == 0 for n in [origin, extents[-1], inside[-1], before[-1]] + moves[:-1]])
    specialize: [depth, narrow, aligned]
    workgroup: 128
    grid: ceil_div(y.vectors, 2 * 128)
