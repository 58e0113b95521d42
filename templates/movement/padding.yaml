parts:
  # A kernel that pads and crops. The op gives `pads`, and `kept`, the sizes that are left of x. The
  # kernel gives `repeats`, which tells that the last axis is padded with values of x.
  padding:
    template: movement/pad.wgsl.j2
    params:
      changed: "[i for i in range(x.rank) if pads[i] != 0 or pads[x.rank + i] != 0]"
      # The first axis of each run, and the one after its last.
      heads: "[0] + [i for i in range(1, x.rank) if i in changed or i - 1 in changed]"
      ends: heads[1:] + [x.rank]
      depth: len(heads)
      extents: "[prod(y.shape[heads[r]:ends[r]]) for r in range(depth)]"
      inside: "[prod(kept[heads[r]:ends[r]]) for r in range(depth)]"
      before: "[max(pads[i], 0) if i in changed else 0 for i in heads]"
      moves: "[prod(x.shape[end:]) for end in ends]"
      origin: sum([min(max(-pads[i], 0), x.shape[i]) * strides(x.shape)[i] for i in changed])
      narrow: extents[-1] < 3
      # Each vector of y is one of x, or is all filler.
      aligned: >-
        not repeats and all([n % 4 == 0 for n in [origin, extents[-1], inside[-1], before[-1]] + moves[:-1]])
    specialize: [depth, narrow, aligned]
    workgroup: 128
    grid: ceil_div(y.vectors, 2 * 128)
