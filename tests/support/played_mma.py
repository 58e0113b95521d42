"""NVIDIA's tensor-core instruction played in software, so that any device runs its kernels."""

INSTRUCTION = """
    {% extends "shaderloom/TEMPLATE" %}
    {% block instruction %}
    #define EACH(i, count) for (uint i = 0u; i < count + params.zero; i++)
    #define Sums vec4
    shared uvec4 all_a[THREAD_COUNT];
    shared uvec2 all_b[THREAD_COUNT];

    float pair_product(uint a, uint b) {
      return dot(unpackHalf2x16(a), unpackHalf2x16(b));
    }

    vec4 multiply(uvec4 a_words, uvec2 b_words, vec4 sums) {
      const uint me = gl_LocalInvocationIndex;
      all_a[me] = a_words{{ "" if known_layout else ".xzyw" }};
      all_b[me] = b_words;
      barrier();
      EACH(i, 8u) {
        const uvec4 a = all_a[me / 4u * 4u + i / 2u];
        const uvec2 b = all_b[me / 32u * 32u + (me % 4u * 2u + i % 2u) * 4u + i / 2u];
        sums[i % 2u] += pair_product(a.x, b.x) + pair_product(a.z, b.y);
        sums[i % 2u + 2u] += pair_product(a.y, b.x) + pair_product(a.w, b.y);
      }
      barrier();
      return sums;
    }
    {% endblock %}
"""
# A fallback that ran unasked would hide any mistake, so there it stores nothing.
WRAPPER = """
    {% set body %}{% include "instruction.glsl.j2" %}{% endset %}
    {% if known_layout %}
    {% set body = body | replace("  run_without_tensor_cores(", "  // (") %}
    {% endif %}
    {{ body | replace("void run(", "void play(") }}
    void run(uvec3 group, uint local_index) {
      play(group, local_index / 32u, local_index % 32u);
    }
"""


def played_files(template):
    """`played.glsl.j2` is a built-in template, whose kernel must say if it has `known_layout`."""
    instruction = INSTRUCTION.replace("TEMPLATE", template)
    instruction = instruction.replace("THREAD_COUNT", "{{ workgroup.threads }}")
    return {"instruction.glsl.j2": instruction, "played.glsl.j2": WRAPPER}
