"""Graph rewrites on `onnx_ir` models, one to a file. Each changes its model in place."""
