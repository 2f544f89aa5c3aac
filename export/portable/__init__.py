"""LiteRT and ONNX files, in float32 or int8, which run without TensorFlow."""
