//! An interpreter of gfx90a. AMD's disassembler turns an instruction into text, once, and the text becomes a closure.

mod access;
mod alu;
mod control;
mod disassembler;
mod lds;
mod memory;
mod number;
mod scalar;
mod swizzle;
mod text;
mod vector;
mod wave;

use std::collections::HashMap;

pub use self::disassembler::Disassembler;
pub use self::wave::{State, Wave};
use self::{alu::Lanes, text::Line};
use crate::driver::events::Events;
use crate::driver::page_table::{Mapping, Memory};
use crate::gpu::{Fault, Outcome};
use crate::{quit, skip};

/// How many instructions a wave runs before the next has its turn.
const TURN: usize = 1024;
/// The longest loop that is recognised as waiting.
const LONGEST_WAIT_LOOP: usize = 256;
const RECENT: usize = 1 << 14;

/// What a wave shares with others.
pub struct Context<'a, 'b> {
    pub memory: &'a Memory<'b>,
    pub events: &'a Events,
    pub lds: &'a mut [u64],
    pub barrier: &'a mut GridBarrier,
}

/// The global wave sync unit's barrier, for which one wave of each work-group waits.
#[derive(Default)]
pub struct GridBarrier {
    arrived: u32,
    round: u64,
}

type Action = Box<dyn Fn(&mut Wave, &mut Context, &mut Lanes) -> Outcome<()>>;

/// An action that needs nothing but the wave.
fn on_wave(action: impl Fn(&mut Wave) + 'static) -> Action {
    Box::new(move |wave, _, _| {
        action(wave);
        Ok(())
    })
}

struct Instruction {
    bits: u64,
    size: u64,
    action: Action,
}

/// Runs waves. It knows instructions by their bits, so code may be unloaded or replaced at any time.
#[derive(Default)]
pub struct Core {
    pub executed: u64,
    lanes: Lanes,
    known: HashMap<u64, &'static Instruction>,
    /// By the low bits of the address.
    recent: Vec<Option<&'static Instruction>>,
}

impl Instruction {
    fn begins(&self, bits: u64) -> bool {
        self.bits == bits & u64::MAX >> (64 - 8 * self.size)
    }
}

impl Core {
    /// Gives a wave one turn. Returns false if it only waited.
    pub fn run(&mut self, wave: &mut Wave, context: &mut Context) -> Outcome<bool> {
        match wave.state {
            State::Done | State::AtBarrier => return Ok(false),
            State::AtGridBarrier(round) if round == context.barrier.round => return Ok(false),
            _ => wave.state = State::Running,
        }
        self.recent.resize(RECENT, None);
        let (mut code, was_waiting) = (Mapping::default(), std::mem::take(&mut wave.waiting));
        let stopped = |wave: &Wave| !matches!(wave.state, State::Running | State::Sleeping);
        if !was_waiting {
            for _ in 0..TURN {
                self.step(wave, context, &mut code)?;
                if wave.state != State::Running {
                    break;
                }
            }
        }
        if stopped(wave) {
            return Ok(true);
        }

        // A wave waits if it goes round a loop that stores nothing, and either changes no register or reads a clock.
        (wave.stored, wave.read_clock) = (false, false);
        let before = (wave.pc, wave.scalars, wave.vectors.clone());
        for _ in 0..LONGEST_WAIT_LOOP {
            self.step(wave, context, &mut code)?;
            if stopped(wave) || wave.stored {
                break;
            } else if wave.pc == before.0 {
                wave.waiting = wave.read_clock || wave.scalars == before.1 && wave.vectors == before.2;
                break;
            }
        }
        Ok(!(was_waiting && wave.waiting))
    }

    #[inline]
    fn step(&mut self, wave: &mut Wave, context: &mut Context, code: &mut Mapping) -> Outcome<()> {
        let pc = wave.pc & !3;
        if !code.contains(pc) {
            *code = context.memory.mapping(pc, false)?;
        }
        let bits = match code.at(pc) {
            // SAFETY: so many bytes are mapped.
            (host, 8..) => unsafe { host.cast::<u64>().read_unaligned() },
            _ => {
                u64::from(context.memory.u32(pc)?) | u64::from(context.memory.u32(pc + 4).unwrap_or(0)) << 32
            }
        };
        let slot = (pc / 4) as usize % RECENT;
        let instruction = match self.recent[slot] {
            Some(instruction) if instruction.begins(bits) => instruction,
            _ => self.decode(bits)?,
        };
        self.recent[slot] = Some(instruction);
        self.executed += 1;
        wave.pc = pc + instruction.size;
        (instruction.action)(wave, context, &mut self.lanes)
    }

    #[cold]
    fn decode(&mut self, bits: u64) -> Outcome<&'static Instruction> {
        let mut candidates = [bits & 0xffff_ffff, bits].into_iter().filter_map(|key| self.known.get(&key));
        if let Some(instruction) = candidates.find(|instruction| instruction.begins(bits)) {
            return Ok(instruction);
        }
        let Some(disassembler) = Disassembler::get() else {
            quit(2, "the stand-in needs comgr, which HIP loads")
        };
        let (text, size) = disassembler.text(bits).ok_or(Fault::ILLEGAL_INSTRUCTION)?;
        let Some(action) = compile(&text, bits) else { skip(text.trim()) };
        let bits = bits & u64::MAX >> (64 - 8 * size);
        Ok(self.known.entry(bits).or_insert(Box::leak(Box::new(Instruction { bits, size, action }))))
    }
}

/// Nothing unless every part of the instruction is understood.
fn compile(text: &str, bits: u64) -> Option<Action> {
    let line = Line::parse(text, bits);
    if let Some(action) = control::compile(&line) {
        return Some(action);
    }
    let action = match line.name.split_once('_')? {
        ("s", name) if name.starts_with("load_") => memory::scalar_load(&line, name),
        ("s", name) => scalar::compile(&line, name),
        ("v", name) => vector::compile(&line, name),
        ("ds", name) => lds::compile(&line, name),
        (space, name) => memory::compile(&line, space, name),
    };
    action.filter(|_| line.is_understood())
}
