"""Getting a model to its users: loading any kind of checkpoint, and exporting to ONNX."""
