"""Private: the kernels that torch.compile generates for a model's convolutions, as a target of `model`."""
