"""Watching a shader as it runs on a device, and tracing what is seen back to its template.

`listing` has the text that is instrumented, with the place of each line. `wgsl` adds code that
appends to a buffer of `records`, `glsl` does the same for GLSL, and `printing` turns `debug_print`
into such code. `written` puts them together for a device that is debugged.
"""
