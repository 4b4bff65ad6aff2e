// The host code that nvcc generates registers and launches kernels through these functions. They get
// names of our own: under NVIDIA's, they would capture the calls of libraries that use the real cudart.
//
// The pragma renames a function whether it is declared before or after it. This file holds nothing
// else, so that it can also be forced into the stub that nvcc compiles when it links with -rdc.
#pragma once

#pragma redefine_extname __cudaRegisterFatBinary __hipshareCudaRegisterFatBinary
#pragma redefine_extname __cudaRegisterFatBinaryEnd __hipshareCudaRegisterFatBinaryEnd
#pragma redefine_extname __cudaUnregisterFatBinary __hipshareCudaUnregisterFatBinary
#pragma redefine_extname __cudaRegisterFunction __hipshareCudaRegisterFunction
#pragma redefine_extname __cudaRegisterVar __hipshareCudaRegisterVar
#pragma redefine_extname __cudaRegisterManagedVar __hipshareCudaRegisterManagedVar
#pragma redefine_extname __cudaInitModule __hipshareCudaInitModule
#pragma redefine_extname __cudaPushCallConfiguration __hipshareCudaPushCallConfiguration
#pragma redefine_extname __cudaPopCallConfiguration __hipshareCudaPopCallConfiguration
#pragma redefine_extname __cudaGetKernel __hipshareCudaGetKernel
#pragma redefine_extname __cudaLaunchKernel __hipshareCudaLaunchKernel
#pragma redefine_extname __cudaLaunchKernel_ptsz __hipshareCudaLaunchKernel_ptsz
