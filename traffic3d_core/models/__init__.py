"""The networks, in torch. Inference on a CPU runs their ONNX export instead."""
