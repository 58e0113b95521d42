"""A library as C++, JavaScript or JSON: specs, a neutral model, then one emitter for each."""
