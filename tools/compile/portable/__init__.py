"""What a compiled model works out when it runs, written once for every host.

`codegen/emit/translation` turns these functions into JavaScript and C++, so they keep to the Python
that it takes. The compiler also runs them as they are, to learn which variants a model needs.
"""
