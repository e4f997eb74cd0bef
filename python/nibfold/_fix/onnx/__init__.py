"""ONNX models, edited in place as protobufs."""
