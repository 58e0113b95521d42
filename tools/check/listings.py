"""A variant's shaders as their author wrote them, rendered again from the templates."""

from shaderloom.codegen.instrument import listing
from shaderloom.codegen.instrument.listing import Listing
from shaderloom.codegen.shader.jinja import Renderer
from shaderloom.codegen.shader.render import render_variant
from shaderloom.tools.generate import BUILTIN, as_user_error

from .subjects import Subject


def listings(subject: Subject, renderer: Renderer | None = None) -> dict[str, Listing]:
    """By the name of the step. A renderer reads each template once, so many variants share one."""
    with as_user_error():
        renderer = renderer or Renderer(subject.model.signature.spec.root, BUILTIN)
        _, shaders = render_variant(subject.model, renderer)
    return {shader.source.name: listing.of(shader) for shader in shaders}
