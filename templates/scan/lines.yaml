parts:
  # Teams for `lines` lines of `length` values, which are `inner` apart. The kernel gives `lanes`.
  teams:
    params:
      threads: 256 if device.max_workgroup_threads >= 256 else 128
      across: inner > 1
      # Across, up to 32 teams stand side by side so that their loads coalesce. A team is no
      # larger than it takes to fill the device.
      most_lanes: >-
        min(threads // 2 ** log2(2 * min(inner, 32) - 1), 2048 * device.multiprocessors // max(lines, 1))
        if across else threads
      groups: ceil_div(lines, threads // lanes)
      # How many workgroups could share each line before the device is full.
      spare: ceil_div(8 * device.multiprocessors, max(groups, 1))
