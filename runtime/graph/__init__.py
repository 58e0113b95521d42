"""Graphs: record calls once, then run them at many shapes.

graph       the public class, which records `nodes` over `symbols` with shapes from `inference`
runner      a run: `feeds` to the symbols' values, to a plan that serves them
stages      a run in several plans, cut at the `pauses` where the host reads a value or branches
lowering    nodes to tasks, after `fusion` and `placement` of layouts
signals     before those, calls on [N, C, L] as calls on images, so that channels can stay last
copies      views of tensors, and the copies that readers need where they cannot follow one
plan        tasks given memory from the `arena` and recorded as `programs`, and patched on a resize
report      plans and profiles as tables
"""
