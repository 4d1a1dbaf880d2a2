"""Networks that were made elsewhere, as ONNX graphs that JAX runs."""
