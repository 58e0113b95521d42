extends: attention
kernels:
  one_key:
    template: one_key.wgsl.j2
    axes: {dtype: [f16]}
    when: v.shape == y.shape and k1 * k2 == 1
