"""The fused back end: one CUDA kernel, generated from a run's traced program. `docs/gpu.md` describes it."""
