"""Private: a function or a layer with PyTorch's signature, which its user calls a kernel."""
