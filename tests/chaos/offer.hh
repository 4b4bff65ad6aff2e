// The letters by which workers share buffers, and the kernels that write and check those.
#pragma once
#include "board.hh"

#include <poll.h>

enum class Way { pool, handle, virtual_memory };

// Each word of a buffer follows from the buffer's id. So a holder may write it again at any time, and a
// write that lands after the memory has been reused shows as a wrong word.
struct Contents {
  uint64_t id;
  size_t bytes;

  // Large buffers are sampled, at the alignment of every allocation.
  __device__ size_t stride() const { return bytes > 64 * KiB ? 32 : 1; }
  __device__ uint64_t word(size_t index) const { return id << 32 | index; }
};

// Where kernels report, in pinned memory.
struct Report {
  volatile uint64_t wanted, found, started;
};

constexpr int kThreads = 32;

__global__ void write_words(volatile uint64_t* words, Contents contents, int rounds, Report* report) {
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = threadIdx.x * contents.stride(); i < contents.bytes / 8; i += kThreads * contents.stride()) {
      words[i] = contents.word(i);
    }
    if (report && round == 0) {
      report->started = 1;
      __threadfence_system();
    }
  }
}

__global__ void check_words(const volatile uint64_t* words, Contents contents, Report* report) {
  for (size_t i = threadIdx.x * contents.stride(); i < contents.bytes / 8; i += kThreads * contents.stride()) {
    const uint64_t found = words[i];
    if (found == contents.word(i)) continue;
    report->found = found;
    __threadfence_system();
    report->wanted = contents.word(i);
  }
}

// It comes with the descriptor of its pool or its virtual memory.
struct Offer {
  Contents contents;
  Way way;
  Who owner, sender;
  // Where the sender's place lists the buffer, and as what.
  int entry;
  uint64_t hold;
  uint64_t pool_id;
  Token token;
  // Whether the contents are complete only once the event is.
  bool has_event;
  hipIpcEventHandle_t event;

  bool is_still_held() const {
    return board->places[sender.place].holding[entry] == hold && board->is_alive(sender);
  }
};

class Envelope {
 public:
  explicit Envelope(Offer& offer) : body_{&offer, sizeof offer} {}

  // An offer to a full inbox is lost.
  void post(int place, int descriptor) {
    cmsghdr* rights = CMSG_FIRSTHDR(&message_);
    *rights = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    if (descriptor < 0) message_.msg_controllen = 0;
    CHECK(sendmsg(board->places[place].inbox[1], &message_, MSG_DONTWAIT) > 0 || errno == EAGAIN);
  }

  bool collect(int place, int& descriptor) {
    if (recvmsg(board->places[place].inbox[0], &message_, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) return false;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message_);
    descriptor = rights ? *reinterpret_cast<const int*>(CMSG_DATA(rights)) : -1;
    return true;
  }

 private:
  iovec body_;
  alignas(cmsghdr) char control_[CMSG_SPACE(sizeof(int))] = {};
  msghdr message_{nullptr, 0, &body_, 1, control_, sizeof control_, 0};
};

inline void empty_inbox(int place) {
  Offer offer;
  for (int descriptor; Envelope(offer).collect(place, descriptor);) close(descriptor);
}

inline void await_offer(int place, long microseconds) {
  pollfd inbox{board->places[place].inbox[0], POLLIN, 0};
  const timespec limit{0, microseconds * 1000};
  ppoll(&inbox, 1, &limit, nullptr);
}
