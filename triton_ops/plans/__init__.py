"""Layouts in, launch records out. Plans are pure: they need no device, no PyTorch and no Triton."""
