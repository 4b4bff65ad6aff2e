//! Vector instructions: how operands reach an operation, and how its results return to the registers.

use super::alu::{self, Lanes, Operation};
use super::number::{Kind, each, with_rounding};
use super::swizzle::Dpp;
use super::text::{Line, Operand};
use super::wave::{M0, Place, Wave, lanes_of};
use super::{Action, on_wave};

/// Some bits of a register.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    /// Its width, and how it is extended.
    kind: Kind,
}

#[derive(Clone, Copy)]
struct Source {
    place: Place,
    kind: Kind,
    field: Option<Field>,
    absolute: bool,
    negate: bool,
}

struct Instruction {
    operation: Operation,
    sources: Vec<Source>,
    /// A packed instruction runs again on these, for the upper half of its result.
    upper_sources: Vec<Source>,
    dpp: Option<Dpp>,
    scale: Option<f64>,
    clamp: bool,
    result: Place,
    result_field: Option<Field>,
    /// Whether the bits outside that field stay.
    preserve: bool,
    mask: Place,
    sets_exec: bool,
}

impl Field {
    fn half(upper: bool, bits: u32) -> Self {
        Self { shift: u32::from(upper) * bits, kind: Kind::unsigned(bits) }
    }

    /// One that SDWA names, such as `BYTE_2`.
    fn named(name: &str, signed: bool) -> Option<Self> {
        let (unit, number) = name.split_once('_')?;
        let bits = if unit == "BYTE" { 8 } else { 16 };
        let kind = if signed { Kind::signed(bits) } else { Kind::unsigned(bits) };
        Some(Self { shift: bits * number.parse::<u32>().ok()?, kind })
    }
}

impl Source {
    fn new(operand: &Operand, kind: Kind, field: Option<Field>) -> Self {
        Self { place: operand.place(kind), kind, field, absolute: operand.absolute, negate: operand.negate }
    }

    /// Applies the modifiers to a register's bits, and widens them.
    #[inline]
    fn prepare(&self, lanes: &mut [u64]) {
        if let Some(Field { shift, kind }) = self.field {
            each(lanes, |bits| kind.extend(bits >> shift));
        }
        if self.absolute || self.negate {
            let [cleared, flipped] =
                [self.absolute, self.negate].map(|it| u64::from(it) << (self.kind.bits - 1));
            each(lanes, |bits| bits & !cleared ^ flipped);
        }
        self.kind.widen(lanes);
    }

    #[inline]
    fn read(&self, wave: &Wave, place: Place, lanes: &mut [u64]) {
        if self.kind == Kind::MASK {
            let mask = wave.get(place);
            for (lane, bit) in lanes.iter_mut().enumerate() {
                *bit = mask >> lane & 1;
            }
        } else if wave.row(place).is_none() {
            let mut value = [wave.get(place)];
            self.prepare(&mut value);
            lanes.fill(value[0]);
        } else {
            wave.read(place, lanes);
            if self.kind != Kind::U32 || self.field.is_some() || self.absolute || self.negate {
                self.prepare(lanes);
            }
        }
    }
}

/// An operand's place, after `s_set_gpr_idx_on`.
#[inline]
fn indexed(wave: &Wave, place: Place, operand: usize) -> Place {
    match place {
        Place::Vector(first, count) if wave.indexed >> operand & 1 == 1 => {
            Place::Vector(first + (wave.scalars[M0] & 0xff) as usize, count)
        }
        _ => place,
    }
}

impl Instruction {
    /// Leaves the results in `lanes`, and returns the lanes that are to write them.
    fn compute(&self, sources: &[Source], wave: &Wave, lanes: &mut Lanes) -> u64 {
        let count = lanes.count;
        for (number, (source, values)) in sources.iter().zip(&mut lanes.sources).enumerate() {
            source.read(wave, indexed(wave, source.place, number), &mut values[..count]);
        }
        let writing =
            self.dpp.as_ref().map_or(wave.exec(), |dpp| dpp.apply(&mut lanes.sources[0], wave.exec()));
        (self.operation.run)(lanes);
        if let Some(kind) = self.operation.result {
            let results = &mut lanes.results[..count];
            if let Some(scale) = self.scale {
                each(results, |bits| (f64::from_bits(bits) * scale).to_bits());
            }
            if self.clamp {
                kind.clamp(results);
            }
            kind.narrow(results);
        }
        writing
    }

    fn run(&self, wave: &mut Wave, lanes: &mut Lanes) {
        lanes.count = 64 - wave.exec().leading_zeros() as usize;
        let writing = self.compute(&self.sources, wave, lanes);
        if !self.upper_sources.is_empty() {
            let (lower, bits) = (lanes.results, 16 * self.result.registers());
            self.compute(&self.upper_sources, wave, lanes);
            for (upper, lower) in lanes.results.iter_mut().zip(lower) {
                *upper = *upper << bits | lower & 0xffff_ffff;
            }
        }
        if let Some(Field { shift, kind }) = self.result_field {
            let kept = if self.preserve { !(((1 << kind.bits) - 1) << shift) } else { 0 };
            for lane in lanes_of(writing) {
                lanes.results[lane] =
                    kind.extend(lanes.results[lane]) << shift | wave.lane(self.result, lane) & kept;
            }
        }
        wave.write(indexed(wave, self.result, 3), &lanes.results, writing);
        wave.set(self.mask, lanes.mask & writing);
        if self.sets_exec {
            wave.set_exec(lanes.mask & writing);
        }
    }
}

pub fn compile(line: &Line, name: &str) -> Option<Action> {
    if let Some(action) = between_lanes(line, name) {
        return Some(action);
    }
    // Some names are another's, with a source's field or a kind of packing.
    let byte =
        name.strip_prefix("cvt_f32_ubyte").and_then(|number| Field::named(&format!("BYTE_{number}"), false));
    let (packed, mixed) = (name.starts_with("pk_"), name.starts_with("fma_mix"));
    let (stem, kinds) = match name {
        _ if byte.is_some() => ("cvt", vec![Kind::F32, Kind::U32]),
        _ if mixed => ("fma", vec![*Kind::split(name).1.first()?, Kind::F32]),
        "accvgpr_read" | "accvgpr_write" => (name, vec![Kind::U32]),
        _ => Kind::split(name.trim_start_matches("pk_")),
    };
    let (to, from) = (*kinds.first()?, *kinds.last()?);
    let operation = alu::operation(stem, to, from)?;

    let mut operands = line.operands.iter();
    let result = if operation.result.is_some() { operands.next()?.place(to) } else { Place::Off };
    let mask = if operation.sets_mask { operands.next()?.place(Kind::U32) } else { Place::Off };
    let listed = operands.len();
    let operands: Vec<_> = operands.chain(line.operands.first()).collect();
    let flag = |name, number| line.item(name, number) == Some(1);
    let (mut sources, mut upper_sources) = (Vec::new(), Vec::new());
    for (number, &kind) in operation.sources.iter().enumerate() {
        let operand = *operands.get(number)?;
        let chosen = flag("op_sel", number);
        if name == "pk_mov_b32" {
            sources.push(Source::new(operand, kind, Some(Field::half(chosen, 32))));
            upper_sources.push(Source::new(operands.get(1)?, kind, Some(Field::half(flag("op_sel", 1), 32))));
            line.has("op_sel_hi");
        } else if packed {
            let half = |upper, negate| Source {
                negate,
                ..Source::new(operand, kind, Some(Field::half(upper, kind.bits)))
            };
            sources.push(half(chosen, flag("neg_lo", number)));
            upper_sources.push(half(line.item("op_sel_hi", number) != Some(0), flag("neg_hi", number)));
        } else if mixed && flag("op_sel_hi", number) {
            sources.push(Source::new(operand, Kind::F16, Some(Field::half(chosen, 16))));
        } else {
            let named = line
                .modifier(&format!("src{number}_sel"))
                .and_then(|it| Field::named(it, operand.sign_extend));
            let half = (chosen && !mixed).then(|| Field::half(true, 16));
            sources.push(Source::new(operand, kind, byte.filter(|_| named.is_none()).or(named).or(half)));
        }
    }

    let unused = line.modifier("dst_unused");
    let (result_field, preserve) = match line.modifier("dst_sel") {
        Some(name) => (Field::named(name, unused == Some("UNUSED_SEXT")), unused == Some("UNUSED_PRESERVE")),
        None if mixed && to == Kind::F16 => (Some(Field::half(name == "fma_mixhi_f16", 16)), true),
        None => (flag("op_sel", listed).then(|| Field::half(true, 16)), true),
    };
    let instruction = Instruction {
        operation,
        sources,
        upper_sources,
        dpp: Dpp::of(line),
        scale: line.number("mul").map(|by| by as f64).or(line.number("div").map(|by| 1.0 / by as f64)),
        // A conversion to an integer always saturates.
        clamp: line.has("clamp") || matches!(stem, "cvt" | "cvt_flr" | "cvt_rpi") && !to.is_float(),
        result,
        result_field,
        preserve,
        mask,
        sets_exec: stem.starts_with("cmpx"),
    };
    let rounding_bits = to.is_float().then_some(if to == Kind::F32 { 0 } else { 2 });
    Some(Box::new(move |wave, _, lanes| {
        match rounding_bits.map_or(0, |shift| wave.mode >> shift & 3) {
            0 => instruction.run(wave, lanes),
            mode => with_rounding(mode, &mut || instruction.run(wave, lanes)),
        }
        Ok(())
    }))
}

/// Those that are not one operation in each active lane.
fn between_lanes(line: &Line, name: &str) -> Option<Action> {
    let places = line.places();
    let (to, from, lane) = (*places.first()?, *places.get(1)?, places.get(2).copied().unwrap_or(Place::Off));
    Some(match name {
        "readfirstlane_b32" => {
            on_wave(move |wave| _ = wave.set(to, wave.lane(from, wave.exec().trailing_zeros() as usize % 64)))
        }
        "readlane_b32" => {
            on_wave(move |wave| _ = wave.set(to, wave.lane(from, wave.get(lane) as usize % 64)))
        }
        "writelane_b32" => {
            on_wave(move |wave| wave.set_lane(to, wave.get(lane) as usize % 64, wave.get(from)))
        }
        "swap_b32" => on_wave(move |wave| {
            for lane in lanes_of(wave.exec()) {
                let kept = wave.lane(to, lane);
                wave.set_lane(to, lane, wave.lane(from, lane));
                wave.set_lane(from, lane, kept);
            }
        }),
        _ => return None,
    })
}
