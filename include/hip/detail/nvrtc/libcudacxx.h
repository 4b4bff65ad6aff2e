// Includes the header of the toolkit's libcu++ that HIPSHARE_WANTED_ names, and lets `std` find what it declares.
#if !__has_include(HIPSHARE_WANTED_)
#error NVRTC takes this standard header from libcu++: install a recent CUDA toolkit, or cuda-cccl, beside it
#endif

namespace cuda::std {}
namespace std {
using namespace ::cuda::std;
}

// It has an `offsetof` that is no constant.
#undef offsetof
#include HIPSHARE_WANTED_
#undef HIPSHARE_WANTED_
#undef offsetof
#define offsetof __builtin_offsetof
