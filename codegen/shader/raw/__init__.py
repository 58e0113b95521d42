"""Raw shaders: those that bring their own `main`, bindings, blocks and constants.

`text` reads one with its includes, and `glsl_copy` or `wgsl_copy` rewrites it for a dispatch.
`spirv_interface` and `wgsl_interface` find its `interface`, and `adoption` binds that to a spec.
"""
