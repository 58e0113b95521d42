"""Raw shaders: those that bring their own `main`, bindings, block and constants.

`text` reads one with its includes. `spirv_interface` and `wgsl_interface` find its `interface`,
and `adoption` binds that to a spec.
"""
