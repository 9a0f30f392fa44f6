"""The private ops that have kernels. They trust their arguments: `ops` has checked them, and axes are not negative.

Saved exports name these ops, so their schemas must keep working.
"""
