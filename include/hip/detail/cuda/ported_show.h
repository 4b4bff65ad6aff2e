// Undoes ported_hide.h.
#ifndef __CUDACC_RTC__
#pragma pop_macro("__shfl_sync")
#pragma pop_macro("__shfl_up_sync")
#pragma pop_macro("__shfl_down_sync")
#pragma pop_macro("__shfl_xor_sync")
#pragma pop_macro("__ldg")
#pragma pop_macro("__ldca")
#pragma pop_macro("__ldcg")
#pragma pop_macro("__ldcs")
#pragma pop_macro("__trap")
#endif
