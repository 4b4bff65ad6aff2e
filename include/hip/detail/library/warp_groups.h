// The cooperative groups that lie within one warp, and so can shuffle and vote. Brackets keep away the macros
// with which ported programs replace the `_sync` functions.
#pragma once

#include "groups.h"

namespace cooperative_groups {

// Any lanes of one warp, ranked in their order.
class coalesced_group : public thread_group {
 public:
  HIPSHARE_DEVICE_ unsigned meta_group_rank() const { return meta_rank_; }
  HIPSHARE_DEVICE_ unsigned meta_group_size() const { return meta_size_; }

  template <class T>
  HIPSHARE_DEVICE_ T shfl(T value, int rank) const {
    return from_rank(value, static_cast<unsigned>(rank) % size());
  }
  template <class T>
  HIPSHARE_DEVICE_ T shfl_up(T value, unsigned distance) const {
    return from_rank(value, thread_rank() - (distance <= thread_rank() ? distance : 0));
  }
  template <class T>
  HIPSHARE_DEVICE_ T shfl_down(T value, unsigned distance) const {
    return from_rank(value, thread_rank() + (distance < size() - thread_rank() ? distance : 0));
  }

  // The masks that these return have a bit for each rank.
  HIPSHARE_DEVICE_ unsigned long long ballot(int predicate) const {
    return by_rank((__ballot_sync)(lanes_, predicate));
  }
  HIPSHARE_DEVICE_ int any(int predicate) const { return (__any_sync)(lanes_, predicate); }
  HIPSHARE_DEVICE_ int all(int predicate) const { return (__all_sync)(lanes_, predicate); }
  template <class T>
  HIPSHARE_DEVICE_ unsigned long long match_any(T value) const {
    return by_rank((__match_any_sync)(lanes_, value));
  }
  template <class T>
  HIPSHARE_DEVICE_ unsigned long long match_all(T value, int& all_equal) const {
    return by_rank((__match_all_sync)(lanes_, value, &all_equal));
  }

 protected:
  // The caller's part of `parent`, when that is cut into parts of `count` threads.
  HIPSHARE_DEVICE_ coalesced_group(const thread_group& parent, unsigned count)
      : coalesced_group(part_of(parent, count), static_cast<unsigned>(parent.rank_ / count),
                        static_cast<unsigned>((parent.size_ + count - 1) / count)) {}

  template <class T>
  HIPSHARE_DEVICE_ T from_rank(T value, unsigned rank) const {
    const unsigned lane = unbroken() ? first_lane() + rank : __fns64(lanes_, 0, static_cast<int>(rank) + 1);
    return (__shfl_sync)(lanes_, value, static_cast<int>(lane));
  }

 private:
  HIPSHARE_DEVICE_ coalesced_group(unsigned long long lanes, unsigned meta_rank, unsigned meta_size)
      : thread_group(Span::warp, count_of(lanes & lowest(__lane_id())), count_of(lanes), lanes),
        meta_rank_(meta_rank),
        meta_size_(meta_size) {}

  static HIPSHARE_DEVICE_ unsigned long long lowest(unsigned count) {
    return count < 64 ? (1ull << count) - 1 : ~0ull;
  }
  static HIPSHARE_DEVICE_ unsigned count_of(unsigned long long lanes) {
    return static_cast<unsigned>(__popcll(lanes));
  }
  HIPSHARE_DEVICE_ unsigned first_lane() const { return __lastbit_u32_u64(lanes_); }
  HIPSHARE_DEVICE_ bool unbroken() const { return lanes_ >> first_lane() == lowest(size()); }

  static HIPSHARE_DEVICE_ unsigned long long part_of(const thread_group& parent, unsigned count) {
    if (count == 0 || (count & (count - 1)) != 0 || count > static_cast<unsigned>(warpSize)) {
      __hipshare::refuse_group("the size of a tile must be a power of two, and at most warpSize");
    }
    if (parent.lanes_ == 0) {
      const unsigned left = thread_block::size() - thread_block::thread_rank() / count * count;
      return lowest(left < count ? left : count) << __lane_id() / count * count;
    }
    // A lane past the last one is all ones, and so leaves the top open.
    const int first = static_cast<int>(parent.thread_rank() / count * count) + 1;
    return parent.lanes_ & ~lowest(__fns64(parent.lanes_, 0, first)) &
           lowest(__fns64(parent.lanes_, 0, first + static_cast<int>(count)));
  }

  HIPSHARE_DEVICE_ unsigned long long by_rank(unsigned long long lanes) const {
    if (unbroken()) return (lanes & lanes_) >> first_lane();
    unsigned long long ranks = 0;
    for (lanes &= lanes_; lanes != 0; lanes &= lanes - 1)
      ranks |= 1ull << count_of(lanes_ & lowest(__lastbit_u32_u64(lanes)));
    return ranks;
  }

  unsigned meta_rank_, meta_size_;

  friend HIPSHARE_DEVICE_ coalesced_group __group_of_lanes(unsigned long long);
  friend HIPSHARE_DEVICE_ coalesced_group tiled_partition(const thread_group&, unsigned);
  friend HIPSHARE_DEVICE_ coalesced_group binary_partition(const coalesced_group&, bool);
};

typedef coalesced_group tiled_group;

HIPSHARE_DEVICE_ coalesced_group __group_of_lanes(unsigned long long lanes) {
  return coalesced_group(lanes, 0, 1);
}

HIPSHARE_DEVICE_ coalesced_group coalesced_threads(HIPSHARE_IF_CPU_(HIPSHARE_SITE_)) {
  return __group_of_lanes((__activemask)(HIPSHARE_IF_CPU_(site)));
}

HIPSHARE_DEVICE_ coalesced_group tiled_partition(const thread_group& parent, unsigned count) {
  // A group within a warp is its own only tile of any larger size.
  const unsigned lanes = static_cast<unsigned>(warpSize);
  const bool is_whole = parent.lanes_ != 0 && count > lanes && (count & (count - 1)) == 0;
  return coalesced_group(parent, is_whole ? lanes : count);
}

HIPSHARE_DEVICE_ coalesced_group binary_partition(const coalesced_group& parent, bool predicate) {
  const unsigned long long chosen = (__ballot_sync)(parent.lanes_, predicate);
  return coalesced_group(parent.lanes_ & (predicate ? chosen : ~chosen), predicate, 2);
}

// A tile whose size is known at compile time. One that names its parent converts to one that does not.
template <unsigned Size, class Parent = void>
class thread_block_tile : public thread_block_tile<Size, void> {
 public:
  HIPSHARE_DEVICE_ explicit thread_block_tile(const thread_group& parent)
      : thread_block_tile<Size, void>(parent) {}
};

template <unsigned Size>
class thread_block_tile<Size, void> : public coalesced_group {
  static_assert(Size != 0 && (Size & (Size - 1)) == 0 && Size <= 64,
                "the size of a tile must be a power of two, up to 64");

 public:
  static HIPSHARE_DEVICE_ constexpr unsigned size() { return Size; }
  static HIPSHARE_DEVICE_ constexpr unsigned num_threads() { return Size; }

  template <class T>
  HIPSHARE_DEVICE_ T shfl(T value, int rank) const {
    return (__shfl_sync)(lanes_, value, rank, Size);
  }
  template <class T>
  HIPSHARE_DEVICE_ T shfl_up(T value, unsigned distance) const {
    return (__shfl_up_sync)(lanes_, value, distance, Size);
  }
  template <class T>
  HIPSHARE_DEVICE_ T shfl_down(T value, unsigned distance) const {
    return (__shfl_down_sync)(lanes_, value, distance, Size);
  }
  template <class T>
  HIPSHARE_DEVICE_ T shfl_xor(T value, unsigned flipped) const {
    return (__shfl_xor_sync)(lanes_, value, static_cast<int>(flipped), Size);
  }

 protected:
  HIPSHARE_DEVICE_ explicit thread_block_tile(const thread_group& parent) : coalesced_group(parent, Size) {}
};

template <unsigned Size, class Parent>
HIPSHARE_DEVICE_ thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<Size, Parent>(static_cast<const thread_group&>(parent));
}

HIPSHARE_DEVICE_ thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }

}  // namespace cooperative_groups
