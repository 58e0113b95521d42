"""Raw shaders: those that bring their own `main`, bindings, block and constants.

`text` reads one with its includes. `spirv` and `wgsl` find its `interface`, and `adoption` binds
that to a spec. `freezing` makes SPIR-V fit for naga.
"""
