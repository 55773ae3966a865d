"""The same scheduler and allocators, driving real kernels. Only this package imports torch."""
