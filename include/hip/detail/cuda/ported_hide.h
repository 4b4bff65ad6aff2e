// Ported programs have macros for names that HIP lacks and CUDA's headers use. This hides them until ported_show.h.
#ifndef __CUDACC_RTC__
#pragma push_macro("__shfl_sync")
#undef __shfl_sync
#pragma push_macro("__shfl_up_sync")
#undef __shfl_up_sync
#pragma push_macro("__shfl_down_sync")
#undef __shfl_down_sync
#pragma push_macro("__shfl_xor_sync")
#undef __shfl_xor_sync
#pragma push_macro("__ldg")
#undef __ldg
#pragma push_macro("__ldca")
#undef __ldca
#pragma push_macro("__ldcg")
#undef __ldcg
#pragma push_macro("__ldcs")
#undef __ldcs
#pragma push_macro("__trap")
#undef __trap
#endif
