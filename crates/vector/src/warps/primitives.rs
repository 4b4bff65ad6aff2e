//! Indices, votes, shuffles and barriers.

use std::mem::offset_of;

use hipshare_grid::abi::{Request, kind};
use hipshare_grid::image::{Indices, Level, State, UnmetRequest};

use super::Widener;
use super::blocks::POLLING;
use super::lanes::Spills;
use super::resume;
use super::values::Wide;
use crate::analysis::plan::Stop;
use crate::llvm::{Op, Type, Value};
use crate::primitives::{self, BLOCK_INDEX, Primitive};
use crate::state;

impl Widener<'_> {
    pub(super) fn primitive(&mut self, call: Value) -> Wide {
        if primitives::names_lanes(call) {
            self.note_unmet(call);
        }
        match Primitive::of(call).expect("a primitive") {
            Primitive::Index(axis @ ..BLOCK_INDEX) => self.thread_index(call, axis),
            Primitive::Index(word) => Wide::uniform(self.context.words[(word - BLOCK_INDEX) as usize]),
            Primitive::Lane => Wide::uniform(Value::i64(0)),
            Primitive::Shared(offset) => Wide::uniform(self.b.offset(self.context.shared, offset)),
            Primitive::Apart => Wide::uniform(self.b.call(call.callee().expect("a call"), &call.arguments())),
            Primitive::Ballot => Wide::uniform(self.votes(call.operand(1), 64)),
            Primitive::Shuffle => self.shuffle(call),
            Primitive::Barrier | Primitive::Count => self.barrier(call),
            Primitive::Grid => self.ask_grid(call),
            Primitive::Poll => self.poll(call),
            Primitive::Pause => Wide::varying(Vec::new()),
        }
    }

    /// The address of the first lane's index along an axis.
    pub(super) fn thread_indices(&self, axis: u32) -> Value {
        self.b.offset(self.context.indices, i64::from(axis) * (size_of::<Indices>() / 3) as i64)
    }

    fn thread_index(&self, call: Value, axis: u32) -> Wide {
        let (word, indices) = (Type::int(32), self.thread_indices(axis));
        let Some(line) = self.line_of(call) else {
            return Wide::varying(vec![self.b.load(word.vector(self.width), indices)]);
        };
        let base = |first: u32| {
            let index = self
                .b
                .load(word, self.b.offset(indices, 4 * i64::from(first)))
                .within(0, hipshare_grid::MAX_THREADS.into());
            self.b.cast(Op::ZExt, index, Self::base_type(word, line))
        };
        Wide::line(self.groups(line.group).map(base).collect())
    }

    /// The lanes at work for which `predicate` holds, in so many bits.
    fn votes(&mut self, predicate: Value, bits: u32) -> Value {
        let lanes = self.vector(predicate);
        self.b.resize(self.b.and(lanes, self.mask), bits, false)
    }

    fn count(&self, lanes: Value) -> Value {
        self.b.resize(self.b.intrinsic("ctpop", &[lanes]), 32, false)
    }

    fn shuffle(&mut self, call: Value) -> Wide {
        let (word, source) = (Type::int(32), call.operand(2));
        let mut words = self.vector(call.operand(1));
        if !self.is_full {
            words = self.blend(self.mask, words, words.ty().zero());
        }
        if self.level == Level::Avx512 && self.uniform(source).is_none() {
            let sources = self.vector(source);
            return Wide::varying(vec![self.permute(words, sources)]);
        }
        // This room is larger than any that a loop over lanes takes for plain types.
        let room = self.room(Type::int(128), &mut Spills::default());
        self.b.store(words, room).aligned(64);
        let read = |this: &mut Self, lane| {
            let lane = this.b.and(lane, Value::i32(this.width - 1));
            this.b.load(word, this.b.element(word, room, lane))
        };
        match self.uniform(source) {
            Some(lane) => Wide::uniform(read(self, lane)),
            None => Wide::varying(self.each_lane(&[source], word, |this, _, lanes| read(this, lanes[0]))),
        }
    }

    /// One instruction picks from two registers of sixteen words.
    fn permute(&self, words: Value, sources: Value) -> Value {
        let (b, registers) = (&self.b, self.b.split(words, 16));
        let from_two = b.module.intrinsic("x86.avx512.vpermi2var.d.512", &[]);
        let one = |sources: Value| {
            let halves: Vec<_> =
                registers.chunks(2).map(|pair| b.call(from_two, &[pair[0], sources, pair[1]])).collect();
            let is_high = b.is_nonzero(b.and(sources, sources.ty().constant(32)));
            b.select(is_high, halves[halves.len() - 1], halves[0])
        };
        b.join(&b.split(sources, 16).into_iter().map(one).collect::<Vec<_>>())
    }

    /// Remembers the lanes that a call names and that are not at work. They must not come to a barrier.
    fn note_unmet(&mut self, call: Value) {
        let (Some(named), Some([lanes, file, line])) = (self.uniform(call.operand(0)), self.unmet) else {
            return;
        };
        let (b, site) = (&self.b, primitives::site(call));
        let absent = b.and(b.resize(named, self.width, false), b.and(self.context.lanes, b.not(self.mask)));
        b.when(b.expect(b.is_nonzero(absent), false), || {
            for (variable, value) in [
                (lanes, absent),
                (file, self.constant_or_zero(site.0)),
                (line, self.constant_or_zero(site.1)),
            ] {
                b.store(value, variable);
            }
        });
    }

    /// A part of a call's site. Where calls from different places have been merged, it has none.
    fn constant_or_zero(&self, part: Value) -> Value {
        match part.is_constant() {
            true => part,
            false if part.ty() == Type::pointer() => self.b.module.add_constant(Value::string("?")),
            false => part.ty().zero(),
        }
    }

    fn barrier(&mut self, call: Value) -> Wide {
        let (file, line) = primitives::site(call);
        let site = (self.constant_or_zero(file), self.constant_or_zero(line));
        self.barriers.push(site);
        self.check_unmet(site);
        let counts = Primitive::of(call) == Some(Primitive::Count);
        let votes = counts.then(|| self.votes(call.operand(0), self.width));
        for (tally, lanes) in [(self.context.arrived, Some(self.mask)), (self.context.votes, votes)] {
            if let Some(lanes) = lanes {
                self.b.store(self.b.add(self.b.load(Type::int(32), tally), self.count(lanes)), tally);
            }
        }
        resume::suspend(&self.b, self.barriers.len());
        self.flags.clear();
        Wide::uniform(self.context.count_after(&self.b))
    }

    fn ask_grid(&mut self, call: Value) -> Wide {
        let ((file, line), operation) = (primitives::site(call), call.operand(0));
        let site = (self.constant_or_zero(file), self.constant_or_zero(line));
        let ask = |this: &mut Self, operation| state::ask_grid(&this.b, operation, site);
        match self.uniform(operation) {
            Some(operation) => Wide::uniform(ask(self, operation)),
            None => Wide::varying(self.each_lane(&[operation], call.ty(), |this, _, own| ask(this, own[0]))),
        }
    }

    /// Lanes that have left the loop may hold what the others wait for. Any other may, if the launch stands still.
    fn poll(&mut self, call: Value) -> Wide {
        resume::suspend(&self.b, POLLING + self.polls);
        self.polls += 1;
        self.flags.clear();
        let (b, flow) = (&self.b, self.source.flow);
        let exits = flow.loop_around(call.block()).into_iter().flat_map(|body| flow.exits(body));
        let is_stuck = b.is_nonzero(b.load(Type::int(32), state::field(b, offset_of!(State, is_stuck))));
        Wide::uniform(
            exits.fold(is_stuck, |any, exit| b.or(any, b.is_nonzero(b.read(self.waiting[&Stop::at(exit)])))),
        )
    }

    fn check_unmet(&self, (file, line): (Value, Value)) {
        let Some([lanes, own_file, own_line]) = self.unmet else { return };
        let b = &self.b;
        let absent = b.and(b.read(lanes), self.mask);
        b.when(b.expect(b.is_nonzero(absent), false), || {
            let (request, barrier) = (state::room_for::<UnmetRequest>(b), state::room_for::<Request>(b));
            state::fill(b, barrier, &[(offset_of!(Request, file), file), (offset_of!(Request, line), line)]);
            let absent = b.resize(absent, 64, false);
            state::fill(
                b,
                request,
                &[(offset_of!(UnmetRequest, barrier), barrier), (offset_of!(UnmetRequest, lanes), absent)],
            );
            state::request(b, request, kind::UNMET, Some((b.read(own_file), b.read(own_line))));
        });
        for variable in [lanes, own_file, own_line] {
            b.store(variable.allocated_type().zero(), variable);
        }
    }
}
