extends: where
kernels:
  alike:
    template: where.wgsl
    when: condition.size == y.size and a.size == y.size and b.size == y.size
    block: {count: y.size}
    grid: ceil_div(y.size, 64)
