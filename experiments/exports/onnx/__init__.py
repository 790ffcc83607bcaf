"""One module for each kind of ONNX graph, and what they share."""
