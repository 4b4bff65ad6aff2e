// Scans over the threads of a tile, or of any other group within a warp.
#pragma once

#include "group_reduce.h"

namespace cooperative_groups {
namespace __reductions {

// The largest or the smallest value of a number's type, which is an infinity if it has one.
template <class T>
HIPSHARE_DEVICE_ T __extreme(bool is_largest) {
  if (T(0.5f) != T(0)) return T((is_largest ? 1 : -1) * __int_as_float(0x7f800000));
  const unsigned long long largest = ~0ull >> (64 - 8 * sizeof(T) + (T(-1) < T(1)));
  return T(is_largest ? largest : ~largest);
}

// What an exclusive scan gives its first thread, as on AMD's GPUs.
template <class T, class Operation>
HIPSHARE_DEVICE_ T __identity(const T&, const Operation&) {
  return T();
}
template <class T>
HIPSHARE_DEVICE_ T __identity(const T&, const bit_and<T>&) {
  return static_cast<T>(~T());
}
template <class T>
HIPSHARE_DEVICE_ T __identity(const T&, const less<T>&) {
  return __extreme<T>(true);
}
template <class T>
HIPSHARE_DEVICE_ T __identity(const T&, const greater<T>&) {
  return __extreme<T>(false);
}

// Values are combined in the order of their ranks.
template <class Group, class T, class Operation = plus<T>>
HIPSHARE_DEVICE_ T inclusive_scan(const Group& group, T value, Operation operation = Operation()) {
  // A block's last tile may have fewer threads than its type says.
  const unsigned count = static_cast<const coalesced_group&>(group).size();
  for (unsigned distance = 1; distance < count; distance *= 2) {
    T other = group.shfl_up(value, distance);
    if (group.thread_rank() >= distance) value = operation(other, value);
  }
  return value;
}

template <class Group, class T, class Operation = plus<T>>
HIPSHARE_DEVICE_ T exclusive_scan(const Group& group, T value, Operation operation = Operation()) {
  const T before = group.shfl_up(__reductions::inclusive_scan(group, value, operation), 1);
  return group.thread_rank() == 0 ? __identity(value, operation) : before;
}

}  // namespace __reductions
}  // namespace cooperative_groups
