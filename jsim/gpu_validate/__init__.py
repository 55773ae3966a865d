"""The same scheduler and allocators, driving real kernels. Only this package imports torch.

docs/gpu.md says what has run on a GPU. The rest has been tested this far:

    torch and Triton        every command on a CPU, with Triton's kernels in its interpreter and also compiled
                            for sm_90a, and with virtual memory by mmap. CI repeats these
    the campaign            whole, on a CPU, from its bundle and with only the offline host's packages
    real weights            `check` on a CPU, with SmolLM2-135M-Instruct
    flash-attn 4.0.0b36     compiled for sm_90a, where each kernel accepts our arguments
    flash-attn 2.8.3 and 3  through their Python layers, up to the CUDA extension

No GPU has run the upload of a CUDA graph before its first launch.
"""
