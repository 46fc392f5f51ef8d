"""Changes to an ONNX model: its samplers, its opset and its weights. It needs torch."""
