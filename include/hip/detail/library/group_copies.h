// Copies that a group's threads make together. Each has done its part when it returns, and the group's next barrier
// shows that to the others.
#pragma once

#include "groups.h"

namespace cooperative_groups {
namespace __copies {

// Neighbours copy neighbouring units.
template <size_t unit>
HIPSHARE_DEVICE_ void __copy_in(const thread_group& group, void* to, const void* from, size_t bytes) {
  for (size_t at = unit * group.thread_rank(); at < bytes; at += unit * group.size()) {
    memcpy(__builtin_assume_aligned(static_cast<char*>(to) + at, unit),
           __builtin_assume_aligned(static_cast<const char*>(from) + at, unit), unit);
  }
}

template <class T, class Size>
HIPSHARE_DEVICE_ void memcpy_async(const thread_group& group, T* to, const T* from, const Size& bytes) {
  const size_t size = static_cast<size_t>(bytes);
  if ((reinterpret_cast<size_t>(to) | reinterpret_cast<size_t>(from) | size) % 4 == 0) {
    __copy_in<4>(group, to, from, size);
  } else {
    __copy_in<1>(group, to, from, size);
  }
}

// Copies as many elements as both sides have.
template <class T, class ToCount, class FromCount>
HIPSHARE_DEVICE_ void memcpy_async(const thread_group& group, T* to, const ToCount& to_count, const T* from,
                                   const FromCount& from_count) {
  const size_t room = static_cast<size_t>(to_count), count = static_cast<size_t>(from_count);
  __copies::memcpy_async(group, to, from, (room < count ? room : count) * sizeof(T));
}

}  // namespace __copies

// As with the reductions, these yield to a program's own.
using namespace __copies;
}  // namespace cooperative_groups
