parts:
  # A thread works out one of `spots` places in an image, and samples `turns` planes there. The op
  # gives `spots`, and `planes`, the number that share each.
  planes:
    axes:
      dtype: [f32, f16]
    params:
      # As many as leave enough threads to fill the device.
      turns: 2 ** log2(max(1, min(8, planes, spots * planes // (1024 * device.multiprocessors))))
      shares: ceil_div(planes, turns)
      jobs: spots * shares
    specialize: turns
    workgroup: 128
    grid: ceil_div(jobs, 128)
