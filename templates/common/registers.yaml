# What the rules know of each maker's registers, since no API reports them. It follows the spills
# that Mesa's compilers give, which docs/limits.md lists.
parts:
  registers:
    params:
      # A thread has well over a hundred registers, even in a subgroup of full width.
      many_registers: device.vendor in ['nvidia', 'amd']
      # All the lanes of a subgroup share one fixed set of registers, and the compiler fills them
      # with every load of an unrolled loop.
      few_registers: device.vendor == 'intel'
      # The more threads a workgroup has, the fewer registers each of them gets.
      pooled_registers: device.vendor == 'qualcomm'
      small_pool: pooled_registers and device.max_workgroup_threads <= 1024  # as Adreno's 600s have
      # A product that keeps more values than this for a whole round spills in its inner loop.
      most_kept: >-
        32 if few_registers else 64 if device.vendor == 'apple' else 80 if small_pool
        else 160 if device.kind == 'discrete' else 96

  # For a kernel that fills fragments from registers. Their layout is that of NVIDIA's own driver,
  # which this feature tells from others.
  nvidia_fragments:
    when: device.vendor == 'nvidia' and 'cooperative_matrix2' in device.features
