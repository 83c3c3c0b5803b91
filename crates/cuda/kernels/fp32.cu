// Single-precision arithmetic, traffic, or both.

#include "work.cuh"

extern "C" __global__ void __maxnreg__(32) fp32(const __grid_constant__ Arguments args) { work<Fp32>(args); }
