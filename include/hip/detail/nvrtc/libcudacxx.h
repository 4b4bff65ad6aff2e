// Includes the header of the toolkit's libcu++ that HIPSHARE_WANTED_ names, and lets `std` find what it declares.
#if !__has_include(HIPSHARE_WANTED_)
#error NVRTC takes this standard header from libcu++: install a recent CUDA toolkit, or cuda-cccl, beside it
#endif

namespace cuda::std {}
namespace std {
using namespace ::cuda::std;
}

#pragma nv_diagnostic push
#pragma nv_diag_suppress 47  // That it defines macros again.
#include HIPSHARE_WANTED_
#pragma nv_diagnostic pop
#undef HIPSHARE_WANTED_

// Its own is no constant.
#undef offsetof
#define offsetof __builtin_offsetof
