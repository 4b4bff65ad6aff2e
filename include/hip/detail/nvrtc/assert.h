// <assert.h> for NVRTC, whose own `assert` ignores a later NDEBUG. It may be read many times.
#undef assert
#ifdef NDEBUG
#define assert(...) static_cast<void>(0)
#else
#define assert(...) ((__VA_ARGS__) ? void() : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__, 1))
#endif
