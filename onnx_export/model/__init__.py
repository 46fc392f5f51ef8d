"""An ONNX model as data: its files, its limits, and the form in which it is analysed."""
