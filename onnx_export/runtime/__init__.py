"""The child process that runs onnxruntime, so that a crash is only a finding."""
