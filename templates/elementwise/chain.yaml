# The op that a graph makes of several elementwise calls: y = program(x, operand1, ...), broadcast.
# It has no function. A library with formulas of its own gets a copy that knows those too.
op: chain
include: chain

parts:
  chain:
    program: {alone: true, steps: 32, scalars: 24, operands: 6}
    inputs:
      x: {shape: ..., dtype: x_dtype, broadcast: true}
    outputs:
      y: {shape: ..., dtype: to}
    attrs:
      to: {type: enum, values: all_dtypes}
      formats: {type: u32, length: 7, doc: "The number of each tensor's dtype, `x` first."}
    kernels:
      stream:
        template: chain.wgsl.j2
        bounds_checks: false  # which would take each tensor's elements to be words
        strided: [x, operand1, operand2, operand3, operand4, operand5, operand6, y]
        axes:
          # A driver's time to compile goes with the steps, and a device may have only four bindings.
          size:
            - {name: short, steps: 5, operands: 2}
            - {name: medium, steps: 12, operands: 6}
            - {name: long, steps: 32, operands: 6}
          layout: all_layouts
          to: all_dtypes
        exclude:
          - layout != 'row_major' and to not in ['f32', 'f16']
          - size.name == 'short' and (layout.texture or to not in ['f32', 'f16'])
          - size.name == 'long' and layout != 'row_major'
        when:
          - sum(program[size.steps:]) == 0
          - size.operands > 2 or not has_operand3
          - not layout.texture or max(formats) <= 1  # f32 and f16
        params:
          items: 2 if to.bytes < 4 and not layout.texture else 1
          x_format: formats[0]
          operand1_format: formats[1]
          operand2_format: formats[2]
          operand3_format: formats[3]
          operand4_format: formats[4]
          operand5_format: formats[5]
          operand6_format: formats[6]
        specialize: [x_format, operand1_format, operand2_format, operand3_format, operand4_format,
                     operand5_format, operand6_format]
        workgroup: min(256, device.max_workgroup_threads)
        grid: ceil_div(y.vectors, workgroup.x * items)

  # The copy has few variants, so that the library is quick to generate.
  with_own_formulas:
    include: chain
    program: {steps: 16}
    kernels:
      stream:
        axes:
          size: [{name: medium, steps: 16, operands: 6}]
          layout: all_buffers
