"""The static benchmark: what the kernels cost, read from compiled code and traced addresses. It needs no GPU."""
