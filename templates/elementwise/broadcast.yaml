parts:
  # A kernel that walks the vectors of y, and broadcasts a and b through common/stream.wgsl.j2.
  pairs:
    params:
      texture: layout.texture
      items: 1 if texture else min(8 // dtype.bytes, 4)
      # Shapes as they are stored: six axes, outermost first, and in texels for a texture.
      order: "[0, 1, 2 + layout.order[0], 2 + layout.order[1], 2 + layout.order[2], 2 + layout.order[3]]"
      packed: 2 + layout.vector_axis if texture else 6
      a_axes: ([1, 1, 1, 1, 1, 1] + a.shape)[-6:]
      b_axes: ([1, 1, 1, 1, 1, 1] + b.shape)[-6:]
      a_stored: "[ceil_div(a_axes[i], 4) if i == packed else a_axes[i] for i in order]"
      b_stored: "[ceil_div(b_axes[i], 4) if i == packed else b_axes[i] for i in order]"
      y_stored: "[max(a_stored[i], b_stored[i]) for i in range(6)]"
      a_runs: {value: "broadcast_runs(a_stored, y_stored)", length: 9}
      b_runs: {value: "broadcast_runs(b_stored, y_stored)", length: 9}
      a_depth: 0 if a_mode == 0 else len([i for i in [2, 5, 8] if a_runs[i] > 0])
      b_depth: 0 if b_mode == 0 else len([i for i in [2, 5, 8] if b_runs[i] > 0])
      # The modes of common/stream.wgsl.j2.
      a_mode: >-
        0 if a.size == y.size else (2 if a_axes[packed] == 1 else 1) if texture
        else 2 if a.size == 1 or a_runs[0] % 4 == 0
        else 1 if a_runs[0] == 1 and a_runs[1] % 4 == 0 else 3
      b_mode: >-
        0 if b.size == y.size else (2 if b_axes[packed] == 1 else 1) if texture
        else 2 if b.size == 1 or b_runs[0] % 4 == 0
        else 1 if b_runs[0] == 1 and b_runs[1] % 4 == 0 else 3
    specialize: [a_mode, b_mode, a_depth, b_depth]
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(y.vectors, workgroup.x * items)
