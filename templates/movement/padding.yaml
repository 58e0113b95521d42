parts:
  # A kernel that pads and crops. The op gives `pads`, and `kept`, the sizes that are left of x. The
  # kernel gives `fills`, which tells that what it adds is a constant, and not values of x.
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
      # The first axis of each run, and the one after its last. A constant pads whole blocks alike.
      heads: "[0] + [i for i in range(1, x.rank) if i in changed or (i - 1 in changed and not fills)]"
      ends: heads[1:] + [x.rank]
      depth: len(heads)
      extents: "[prod(y_sizes[heads[r]:ends[r]]) for r in range(depth)]"
      inside: "[prod(kept_sizes[heads[r]:ends[r]]) for r in range(depth)]"
      before: "[max(leading[heads[r]], 0) * prod(y_sizes[heads[r] + 1:ends[r]]) if heads[r] in changed else 0 for r in range(depth)]"
      moves: "[prod(x_sizes[end:]) for end in ends]"
      origin: sum([min(max(-leading[i], 0), x_sizes[i]) * strides(x_sizes)[i] for i in changed])
      items: 2 if dtype.bytes == 4 else 4
      # Room for the rows that a workgroup's vectors lie in.
      held: 1 if depth < 3 else 512 * items // (8 if extents[-1] >= 8 else 1) + 2
      wide: extents[-1] >= 256  # a subgroup's vectors mostly lie within one row of x
      # Each vector of y is one of x, or is all filler.
      aligned: >-
        (fills or x.rank - 1 not in changed)
        and all([n % 4 == 0 for n in [origin, extents[-1], inside[-1], before[-1]] + moves[:-1]])
    specialize: [depth, held, wide, aligned]
    workgroup: 128
    grid: ceil_div(y.vectors, items * 128)
