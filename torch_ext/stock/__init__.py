"""The sampler in stock operators, for graphs that cannot hold ours: ONNX and TorchScript.

This is the one definition of the exported forms. torch's exporters trace it on tensors, and
`onnx_export` runs it on stand-ins that write ONNX nodes, so it keeps to the few tensor methods
that those have and to `primitives`. It never branches on a size that is not fixed.
"""
