//! Branches, waits, traps, clocks, messages and the hardware's registers.

use std::sync::atomic::{Ordering::SeqCst, fence};

use super::text::Line;
use super::wave::{M0, Place, State, VCC, Wave};
use super::{Action, on_wave};
use crate::driver::topology::{LDS_APERTURE, SCRATCH_APERTURE, SHADER_MHZ};
use crate::gpu::{self, Fault};

const MODE: u16 = 1;
const HARDWARE_ID: u16 = 4;
const APERTURES: u16 = 15;

pub fn compile(line: &Line) -> Option<Action> {
    let (places, immediate) = (line.places(), line.bits as u16);
    let (first, second) = (places.first().copied(), places.get(1).copied());
    // A hardware register, and some of its bits.
    let (register, shift) = (immediate & 63, immediate >> 6 & 31);
    let field = u32::MAX >> (31 - (immediate >> 11)) << shift;
    let branch = |taken: fn(&Wave) -> bool| {
        on_wave(move |wave| {
            if taken(wave) {
                wave.pc = wave.pc.wrapping_add_signed(4 * i64::from(immediate as i16));
            }
        })
    };
    let enter = |state| on_wave(move |wave| wave.state = state);
    let clock = |to, read: fn() -> u64| {
        on_wave(move |wave| {
            wave.read_clock = true;
            wave.set(to, read());
        })
    };
    Some(match line.name {
        "s_nop" | "s_waitcnt" | "s_setprio" | "s_wakeup" | "s_icache_inv" | "v_nop" => on_wave(|_| ()),
        // There are no caches, but the host may hold a store back past a load.
        "s_dcache_wb" | "s_dcache_inv" | "buffer_wbl2" | "buffer_invl2" | "buffer_wbinvl1"
        | "buffer_wbinvl1_vol" => on_wave(|_| fence(SeqCst)),
        "s_endpgm" => enter(State::Done),
        "s_barrier" => enter(State::AtBarrier),
        "s_sleep" => enter(State::Sleeping),
        "s_branch" => branch(|_| true),
        "s_cbranch_scc0" => branch(|wave| !wave.scc),
        "s_cbranch_scc1" => branch(|wave| wave.scc),
        "s_cbranch_vccz" => branch(|wave| wave.pair(VCC) == 0),
        "s_cbranch_vccnz" => branch(|wave| wave.pair(VCC) != 0),
        "s_cbranch_execz" => branch(|wave| wave.exec() == 0),
        "s_cbranch_execnz" => branch(|wave| wave.exec() != 0),
        "s_getpc_b64" => {
            let to = first?;
            on_wave(move |wave| _ = wave.set(to, wave.pc))
        }
        "s_setpc_b64" => {
            let target = first?;
            on_wave(move |wave| wave.pc = wave.get(target))
        }
        "s_swappc_b64" => {
            let (link, target) = (first?, second?);
            on_wave(move |wave| {
                let target = wave.get(target);
                wave.set(link, wave.pc);
                wave.pc = target;
            })
        }
        "s_memtime" => clock(first?, || gpu::nanoseconds() / 10 * (SHADER_MHZ / 100)),
        "s_memrealtime" => clock(first?, gpu::counter),
        // With no debugger, ROCr's handler returns from a breakpoint.
        "s_trap" if immediate == 3 => on_wave(|_| ()),
        "s_trap" => Box::new(move |_, _, _| Err(if immediate == 2 { Fault::ABORT } else { Fault::TRAP })),
        "s_sendmsg" if immediate == 1 => Box::new(|wave, context, _| {
            context.events.interrupt(wave.scalars[M0] as u8);
            Ok(())
        }),
        "s_getreg_b32" => {
            let read: fn(&Wave) -> u32 = match register {
                MODE => |wave| wave.mode,
                HARDWARE_ID => |_| 0,
                APERTURES => |_| (LDS_APERTURE >> 32 | SCRATCH_APERTURE >> 48) as u32,
                _ => return None,
            };
            let to = first?;
            on_wave(move |wave| _ = wave.set(to, ((read(wave) & field) >> shift).into()))
        }
        "s_setreg_b32" | "s_setreg_imm32_b32" if register == MODE => {
            let from = if line.name == "s_setreg_b32" { first? } else { Place::Constant(line.bits >> 32) };
            on_wave(move |wave| wave.mode = wave.mode & !field | (wave.get(from) as u32) << shift & field)
        }
        "s_set_gpr_idx_on" => {
            let index = first?;
            on_wave(move |wave| {
                wave.indexed = immediate >> 8;
                wave.scalars[M0] = wave.get(index) as u32 & 0xff | u32::from(wave.indexed) << 12;
            })
        }
        "s_set_gpr_idx_off" => on_wave(|wave| wave.indexed = 0),
        // Each arrival gives the count again, so there is nothing to set up.
        "ds_gws_init" => on_wave(|_| ()),
        "ds_gws_barrier" => {
            let others = first?;
            Box::new(move |wave, context, _| {
                let barrier = &mut *context.barrier;
                wave.state = State::AtGridBarrier(barrier.round);
                barrier.arrived += 1;
                if u64::from(barrier.arrived) > wave.lane(others, wave.exec().trailing_zeros() as usize % 64)
                {
                    (barrier.arrived, barrier.round) = (0, barrier.round + 1);
                }
                Ok(())
            })
        }
        _ => return None,
    })
}
