"""The GPU benchmark: each workload beside eager PyTorch, torch.compile and a device copy."""
