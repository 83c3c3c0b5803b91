//! The CUDA backend, its kernels and its calibration probes.
