"""Times the CUDA kernels beside PyTorch in fp16. It needs no TensorFlow.

tests/cuda/on_gpu.py builds the library of layers.cc and runs this. docs/internals/gpu.md has the
method.
"""
