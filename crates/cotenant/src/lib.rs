//! Predicts how workloads will share one NVIDIA GPU, then makes them share it that way.
