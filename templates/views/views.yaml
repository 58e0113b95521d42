family:
  reshape:
    doc: The same elements in row-major order, under a new shape. Nothing is copied.
    reference: reference.py:reshape
    check: {cases: [{x: [2, 3, 4], shape: [4, -1]}, {x: [1], shape: []}, {x: [0, 3], shape: [3, 0]}]}
    attrs:
      shape: {type: i32, max_length: 6, min: -1, doc: One dimension may be -1 for what is left.}
    values:
      known: prod([size for size in shape if size != -1])
      sizes: "[x.size // known if size == -1 else size for size in shape]"
    assert:
      - {that: "len([size for size in shape if size == -1]) <= 1", else: only one dimension may be -1}
      - that: known > 0 and x.size % known == 0 if -1 in shape else prod(shape) == x.size
        else: the new shape must hold as many elements as `x`
  flatten:
    doc: Merges a run of axes into one, and by default all of them. Nothing is copied.
    reference: reference.py:flatten
    check: {cases: [{x: [2, 3, 4], start: 1}, {x: [2, 3, 4], end: -2}, {x: []}]}
    attrs:
      start: {type: i32, default: 0, doc: The first axis to merge.}
      end: {type: i32, default: -1, doc: The last axis to merge.}
    values:
      rank: max(x.rank, 1)
      sizes: >-
        x.shape[:start % rank] + [prod(x.shape[start % rank:end % rank + 1])]
        + x.shape[end % rank + 1:]
    assert:
      - {that: -rank <= start < rank and -rank <= end < rank, else: an axis is out of range}
      - {that: start % rank <= end % rank, else: "`start` comes after `end`"}
  squeeze:
    doc: Drops axes of size 1. Nothing is copied.
    reference: reference.py:squeeze
    check: {cases: [{x: [1, 3, 1]}, {x: [1, 3, 1], axes: [-1]}]}
    attrs:
      axes: {type: i32, max_length: 6, default: [], doc: "The axes to drop, or none for all of size 1."}
    values:
      dropped: "[a % x.rank for a in axes]"
      sizes: >-
        [x.shape[i] for i in range(x.rank)
        if (i not in dropped if len(axes) > 0 else x.shape[i] != 1)]
    assert:
      - {that: "all([-x.rank <= a < x.rank for a in axes])", else: an axis is out of range}
      - {that: "all([x.shape[a] == 1 for a in axes])", else: only an axis of size 1 can be dropped}
  unsqueeze:
    doc: Inserts axes of size 1. Nothing is copied.
    reference: reference.py:unsqueeze
    check: {cases: [{x: [2, 3], axes: [0, -1]}, {x: [], axes: [0]}]}
    attrs:
      axes: {type: i32, max_length: 6, doc: Their places in the result.}
    values:
      rank: x.rank + len(axes)
      added: "[a % rank for a in axes]"
      sizes: "[1 if i in added else x.shape[i - len([a for a in added if a < i])] for i in range(rank)]"
    assert:
      - {that: "all([-rank <= a < rank for a in axes])", else: an axis is out of range}
      - {that: "len([i for i in range(rank) if i in added]) == len(axes)", else: an axis is repeated}

inputs:
  x: ...
outputs:
  y: ...sizes
view: x
