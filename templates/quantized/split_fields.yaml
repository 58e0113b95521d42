op: split_fields
doc: |
  Regroups a series of blocks by field: the first field of every block, then the second, and so on.
  Each of these planes is padded with zeros to a multiple of 16 bytes. The kernels of block formats
  prepack their weights with it, so that their loads are wide and aligned.
inputs:
  blocks: ...
outputs:
  y: sum([round_up(count * size, 16) for size in sizes])
attrs:
  sizes: {type: u32, max_length: 8, min: 1, doc: The bytes of each field of a block.}
values:
  block_bytes: max(sum(sizes), 1)
  count: blocks.size // block_bytes
assert:
  - {that: len(sizes) > 0, else: a block has at least one field}
  - {that: blocks.size % block_bytes == 0, else: the bytes must be a whole number of blocks}
reference: reference.py:split_fields
check:
  cases:
    - {blocks: [7, 66], sizes: [2, 4, 16]}
    - {blocks: [37, 25], sizes: [1, 8, 3, 12, 1]}

kernels:
  direct:
    template: split_fields.wgsl.j2
    axes:
      dtype: [u8]
    workgroup: 128
    grid: ceil_div(y.size, 16 * 128)
