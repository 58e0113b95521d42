op: suppress_boxes
doc: |
  Non-maximum suppression. For each image and class, it goes through the boxes from the best score
  down, and keeps each that overlaps no kept one by too much. It gives their indices, padded with -1.
inputs:
  boxes: {shape: "B, N, 4", doc: Two opposite corners of each.}
  scores: {shape: "B, C, K", doc: "In falling order, as `topk` gives them."}
  order: {shape: "B, C, K", dtype: i32, doc: The box that has each score.}
outputs:
  kept: {shape: "B, C, room", dtype: i32}
attrs:
  limit: {type: u32, doc: The most boxes to keep for one class.}
  overlap: {type: f32, default: 0.5, doc: The largest intersection over union that two kept boxes may have.}
  threshold: {type: f32, default: -3.4028234e38, doc: A score must be above this.}
  centred: {type: bool, default: false, doc: "A box is its centre, and then its sides."}
values:
  room: min(limit, K)
  work: B * C * K * room * 8
assert:
  - {that: N > 0 or K == 0, else: there are no boxes for the scores}
faults:
  index: an index in `order` is out of range
reference: reference.py:suppress_boxes
check:
  ranges:
    order: [0, N - 1]
    overlap: [0.05, 0.9]
    threshold: [-2, 0.5]
  prepare: {boxes: whole_boxes, scores: falling}
  cases:
    - {boxes: [2, 700, 4], scores: [2, 2, 600], order: [2, 2, 600], limit: 500, overlap: 0.4321}
    - {boxes: [1, 300, 4], scores: [1, 3, 300], order: [1, 3, 300], limit: 20, threshold: 0.1, centred: true}

kernels:
  rounds:
    template: suppress_boxes.wgsl.j2
    params:
      threads: 256 if device.max_workgroup_threads >= 256 else 128
    workgroup: threads
    grid: C, B
