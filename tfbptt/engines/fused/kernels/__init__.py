"""The source that numba compiles. Nothing here is imported while the cache has its machine code."""
