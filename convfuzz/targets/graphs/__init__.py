"""What the runtimes of ONNX files share: a case as a graph, in each way that ONNX can state it."""
