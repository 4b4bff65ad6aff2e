// The layouts that compiled kernels share with the library, mirrored in crates/grid/src/abi.rs.
// Programs keep them for ever: a change needs a new version number.
#pragma once

#include <stddef.h>

#pragma GCC visibility push(default)
extern "C" {
void __hipshareRegisterKernel(const void* descriptor);
void __hipshareUnregisterKernel(const void* descriptor);
// Pops the configuration that <<<>>> pushed. Errors go to hipGetLastError.
void __hipshareLaunchKernel(const void* descriptor, void** arguments);
void __hipshareRegisterVariable(const void* address, size_t size, const char* name, int managed);
void __hipshareUnregisterVariable(const void* address);
}
#pragma GCC visibility pop

namespace __hipshare {
namespace cpu {

enum : unsigned { abi_version = 1 };

// A kernel's stores cannot alias a type of its own, so the compiler can keep these in registers.
enum Word : unsigned {};

enum class Kind : unsigned {
  barrier,
  yield,
  spin,
  vote,
  shuffle,
  match,
  reduce,
  assertion,
  trap,
  count,
  rejoin,
  refusal = 16,
  strays,
  grid
};

// What a thread asks of its scheduler. The kind says which struct this is the head of.
struct Request {
  Kind kind;
  unsigned line;
  const char* file;
};

struct CountRequest {
  Request head;
  unsigned count;  // In: zero or one. Out: the sum over the block.
};

struct WarpRequest {
  Request head;
  unsigned long long mask;  // Zero stands for the lanes that reach the same place.
  unsigned operand;         // A vote's predicate, or a shuffle's source lane.
  unsigned size;
  const void* value;
  void* result;
  void (*combine)(void* result, const void* value);
  unsigned long long members, ballot;  // Out.
};

struct GridRequest {
  Request head;
  unsigned operation;
  unsigned long long answer;  // Out.
};

struct AssertionRequest {
  Request head;
  const char* expression;
};

// All zero outside a kernel.
struct Link {
  void (*suspend)(void* scheduler, Request* request);
  void* scheduler;
  Word promoted;  // Whether the block has gone over from a plain loop to fibers.
};

struct Variables {
  void *thread_index, *block_index, *block_size, *grid_size;
  int* warp_size;
  Link* link;
};

struct Parameter {
  size_t size, alignment;
};

typedef const void* const* Arguments;
typedef void (*Row)(Arguments arguments, unsigned blocks);

template <class Stub>
struct Descriptor {
  unsigned version;
  unsigned short max_threads;  // Zero without __launch_bounds__.
  bool is_silent;              // False if it may signal to other work while it runs, or wait for its signals.
  bool never_divides : 1;
  bool places_shared : 1;  // False if its file has __shared__ variables in thread-local storage.
  Stub stub;
  const char* name;
  const Parameter* parameters;
  size_t parameter_count;
  void (*locate)(Variables* variables);
  void (*thread)(Arguments arguments);
  Row row;  // May be null.
};

}  // namespace cpu
}  // namespace __hipshare
