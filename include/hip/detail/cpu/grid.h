// How the blocks of a cooperative launch wait for each other, on both routes. cuda/grid.h is the cuda back end's.
#pragma once

namespace __hipshare {
namespace cpu {

// Mirrored in crates/grid/src/abi.rs, which says what each does.
enum Operation : unsigned { count_grids, arrive, wait, meet, find_rank, count_threads_before, count_threads };

}  // namespace cpu

HIPSHARE_INLINE_ unsigned long long grids_in_team(HIPSHARE_SITE_) { return cpu::ask_grid(cpu::count_grids, site); }
HIPSHARE_INLINE_ bool is_cooperative() { return grids_in_team() != 0; }
HIPSHARE_INLINE_ unsigned long long rank_in_team(HIPSHARE_SITE_) { return cpu::ask_grid(cpu::find_rank, site); }
HIPSHARE_INLINE_ unsigned long long threads_before_grid(HIPSHARE_SITE_) {
  return cpu::ask_grid(cpu::count_threads_before, site);
}
HIPSHARE_INLINE_ unsigned long long threads_in_team(HIPSHARE_SITE_) { return cpu::ask_grid(cpu::count_threads, site); }

// Says whether the launch is cooperative. The scheduler needs no token.
HIPSHARE_INLINE_ bool arrive_in_grid(unsigned&, cpu::Site site) {
  cpu::barrier(site);
  return cpu::ask_grid(cpu::arrive, site) != 0;
}

HIPSHARE_INLINE_ void wait_for_grid(unsigned, cpu::Site site) {
  cpu::barrier(site);
  cpu::ask_grid(cpu::wait, site);
}

HIPSHARE_INLINE_ void meet_team(cpu::Site site) { cpu::ask_grid(cpu::meet, site); }

}  // namespace __hipshare
