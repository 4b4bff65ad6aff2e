//! Loads and stores. Each is done for all lanes before the next, and at any alignment.

use foldhash::HashMap;
use hipshare_grid::image::{Level, MARGIN, MAX_WIDTH};

use super::Widener;
use super::lanes::Spills;
use super::places::Place;
use super::values::Wide;
use crate::analysis::shape::Shape;
use crate::llvm::{Op, Type, Value};

/// Lanes that are up to this many elements apart are reached with whole vectors.
const WIDEST_STEP: i64 = 4;
/// The longest stride at which a warp's idle lanes stay within the margins of its scratch memory.
const FURTHEST_IDLE: i64 = (MARGIN / MAX_WIDTH as usize) as i64 - 8;

/// How the lanes of a run lie in the vector that covers them.
#[derive(Clone, Copy)]
struct Run {
    element: Type,
    /// The elements from one lane to the next.
    step: i64,
    group: u32,
}

impl Run {
    fn of(place: &Place, element: Type) -> Option<Self> {
        let size = element.size() as i64;
        let step = place.stride / size;
        (place.stride % size == 0 && (-1..=WIDEST_STEP).contains(&step) && step != 0).then_some(Self {
            element,
            step,
            group: place.group,
        })
    }

    fn length(self) -> u32 {
        self.group * self.step.unsigned_abs() as u32
    }

    fn element_of(self, lane: u32) -> u32 {
        if self.step < 0 { self.group - 1 - lane } else { lane * self.step as u32 }
    }

    /// For each element, its lane, or else one past the last.
    fn lanes(self) -> impl Iterator<Item = u32> {
        (0..self.length()).map(move |element| {
            (0..self.group).find(|&lane| self.element_of(lane) == element).unwrap_or(self.group)
        })
    }

    /// The bytes from the first lane's address to the vector's.
    fn start(self) -> i64 {
        -i64::from(self.element_of(0)) * self.element.size() as i64
    }
}

impl Widener<'_> {
    fn has_masks(&self, element: Type) -> bool {
        self.level == Level::Avx512 || (self.level == Level::Avx2 && element.size() >= 4)
    }

    /// Whether an access is much faster if all lanes are known to be at work. Even with registers for masks, some
    /// processors do not prefetch for a masked load, and cannot read back at once what a masked store has written.
    pub(super) fn gains_when_full(&self, access: Value) -> bool {
        let is_moved = matches!(access.op(), Op::Load | Op::Store) && !access.is_atomic();
        let Some(address) = access.address().filter(|_| is_moved) else { return false };
        match (self.line_of(address), access.op()) {
            (None, op) => op == Op::Load,
            (Some(line), op) if line.stride == 0 && self.source.locals.woven(address).is_none() => {
                line.group < self.width && op == Op::Load
            }
            _ => true,
        }
    }

    /// How whole vectors reach a place, if that is the best way.
    fn run(&self, place: &Place, element: Type) -> Option<Run> {
        Run::of(place, element).filter(|run| run.step <= 1 || self.level == Level::Avx512)
    }

    /// The condition that a place's guard holds, and that all lanes are at work if they `must` be.
    fn is_usual(&self, place: &Place, must: bool) -> Option<Value> {
        self.all_of([place.guard, (must && !self.is_full).then(|| self.fullness())])
    }

    pub(super) fn load(&mut self, load: Value) -> Wide {
        let (pointer, ty) = (load.operand(0), load.ty());
        if let Shape::Line(_) = self.source.plan.shape(load) {
            let place = self.place(pointer).expect("what is loaded from one address has one");
            return Wide::line(self.load_groups(load, &place));
        } else if !ty.is_plain() || ty.is_bool() || load.is_atomic() {
            return self.by_lanes(load);
        }
        let by_lanes = |this: &mut Self| this.by_lanes(load).vectors;
        let Some(place) = self.place(pointer) else {
            return Wide::varying(match self.level {
                _ if self.is_full => vec![self.gather_all(ty, pointer)],
                Level::Avx512 if ty.size() >= 4 => vec![self.gather(ty, pointer)],
                _ => by_lanes(self),
            });
        };
        Wide::varying(match self.run(&place, ty) {
            _ if self.records.contains_key(&load) => {
                self.either(place.guard, |this| vec![this.load_field(load, &place)], by_lanes)
            }
            _ if place.stride == 0 => {
                let broadcast = |this: &mut Self| {
                    let values = this.load_groups(load, &place);
                    vec![this.b.join(
                        &values.into_iter().map(|value| this.b.splat(value, place.group)).collect::<Vec<_>>(),
                    )]
                };
                self.either(place.guard, broadcast, by_lanes)
            }
            Some(run) => {
                let needs_all = !place.is_ours && !self.has_masks(ty);
                let is_whole = place.is_ours || (run.step <= 1 && (self.is_full || needs_all));
                self.either(
                    self.is_usual(&place, needs_all),
                    |this| vec![this.load_run(&place, run, is_whole)],
                    by_lanes,
                )
            }
            None => {
                let is_near = place.is_ours && place.stride.abs() <= FURTHEST_IDLE;
                self.either(
                    self.is_usual(&place, !is_near),
                    |this| vec![this.load_apart(&place, ty)],
                    by_lanes,
                )
            }
        })
    }

    /// Loads one value for each group.
    fn load_groups(&mut self, load: Value, place: &Place) -> Vec<Value> {
        let one = |(first, &address): (u32, &Value)| {
            // An idle group's address may be any at all.
            let is_at_work =
                || self.b.is_nonzero(self.b.and(self.mask, self.run_of_lanes(first, place.group)));
            let is_certain = self.is_full || place.group == self.width;
            let copy = self.b.copy(
                load,
                &[if is_certain {
                    address
                } else {
                    self.b.select(is_at_work(), address, self.context.shared)
                }],
            );
            let copy = if load.is_atomic() { copy } else { copy.aligned(1) };
            if is_certain { copy } else { self.b.freeze(copy) }
        };
        self.groups(place.group).zip(&place.bases).map(one).collect()
    }

    /// For each group, the flags of the elements that it reaches in its run.
    fn run_flags(&mut self, run: Run) -> Vec<Value> {
        let flags =
            if self.is_full { Type::int(1).vector(self.width).constant(1) } else { self.flags_of(self.mask) };
        self.b.split(flags, run.group).into_iter().map(|flags| self.lay_out(flags, run)).collect()
    }

    /// Moves a group's lanes to their elements, with zeros between them.
    fn lay_out(&self, lanes: Value, run: Run) -> Value {
        if run.step == 1 { lanes } else { self.b.pick(lanes, run.lanes()) }
    }

    fn load_run(&mut self, place: &Place, run: Run, is_whole: bool) -> Value {
        let (ty, flags) =
            (run.element.vector(run.length()), if is_whole { Vec::new() } else { self.run_flags(run) });
        let one = |(index, &base): (usize, &Value)| {
            let address = self.b.offset(base, run.start());
            let all = if is_whole {
                self.b.load(ty, address)
            } else {
                self.b.masked("load", ty.zero(), address, flags[index])
            };
            if run.step == 1 {
                all
            } else {
                self.b.pick(all, (0..run.group).map(|lane| run.element_of(lane)))
            }
        };
        self.b.join(&place.bases.iter().enumerate().map(one).collect::<Vec<_>>())
    }

    fn gather(&mut self, ty: Type, pointer: Value) -> Value {
        let (addresses, flags) = (self.vector(pointer), self.flags_of(self.mask));
        let addresses = self.in_lanes_copy(pointer, addresses, self.steps(Type::int(64), 1, self.width));
        self.b.masked("gather", ty.vector(self.width).zero(), addresses, flags)
    }

    pub(super) fn store(&mut self, store: Value) -> Wide {
        let (value, pointer, ty) = (store.operand(0), store.operand(1), store.moved_type());
        let place = self.place(pointer).filter(|_| !store.is_atomic());
        if let Some(Place { bases, stride: 0, guard: None, .. }) = &place
            && let [address] = bases[..]
        {
            let last = self.in_last_lane(value);
            return Wide::uniform(self.b.copy(store, &[last, address]).aligned(1));
        }
        let Some(place) = place.filter(|place| place.stride != 0 && ty.is_plain() && !ty.is_bool()) else {
            return self.by_lanes(store);
        };
        let by_lanes = |this: &mut Self| this.by_lanes(store).vectors;
        if self.records.contains_key(&store) {
            return self.store_field(store, &place);
        }
        let Some(run) = self.run(&place, ty) else {
            return Wide::varying(self.either(
                self.is_usual(&place, true),
                |this| this.store_apart(value, &place),
                by_lanes,
            ));
        };
        // Some processors take many times as long over a masked store, until they have registers for masks.
        let is_whole = run.step <= 1 && (self.is_full || self.level < Level::Avx512);
        let partly = |this: &mut Self| match place.guard {
            None if place.is_ours => this.store_run(value, &place, run, false),
            _ if run.step == 1 && !this.is_full && this.level < Level::Avx512 => {
                this.store_pieces(store, &place)
            }
            _ => by_lanes(this),
        };
        Wide::varying(self.either(
            self.is_usual(&place, is_whole),
            |this| this.store_run(value, &place, run, is_whole),
            partly,
        ))
    }

    fn store_run(&mut self, value: Value, place: &Place, run: Run, is_whole: bool) -> Vec<Value> {
        let (vector, flags) = (self.vector(value), if is_whole { Vec::new() } else { self.run_flags(run) });
        for (index, lanes) in self.b.split(vector, run.group).into_iter().enumerate() {
            let (b, all) = (&self.b, self.lay_out(lanes, run));
            let address = b.offset(place.bases[index], run.start());
            if is_whole {
                b.store(all, address);
            } else if place.is_ours {
                b.store(b.select(flags[index], all, b.load(all.ty(), address)), address);
            } else {
                b.masked("store", all, address, flags[index]);
            }
        }
        Vec::new()
    }

    /// The value that the highest lane at work has.
    fn in_last_lane(&mut self, value: Value) -> Value {
        let mut spills = Spills::default();
        self.spill(value, &mut spills);
        let above = self.b.intrinsic("ctlz", &[self.mask, Type::int(1).constant(1)]);
        let lane = self.b.sub(Value::i64(i64::from(self.width) - 1), self.b.resize(above, 64, false));
        self.in_lane(value, lane, &spills, &mut HashMap::default())
    }
}
