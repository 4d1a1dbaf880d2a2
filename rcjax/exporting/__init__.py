"""Models as ONNX files. Any JAX function is written from its jaxpr, so there is one way out."""
