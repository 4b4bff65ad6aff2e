//! The form of a kernel in which a warp is a vector.
//!
//! A *step* function runs one warp from the kernel's start or from a barrier, to the next barrier or the end.
//! A loop around it runs a block's warps in turn, and one around that a row of blocks.

mod arithmetic;
mod atomics;
mod blocks;
mod control;
mod lanes;
mod lines;
mod maths;
mod memory;
mod pieces;
mod places;
mod primitives;
mod records;
mod resume;
mod values;

use foldhash::HashMap;
use hipshare_grid::image::Level;

use self::blocks::Context;
pub use self::blocks::is_vector_code;
use self::values::Wide;
use crate::analysis::flow::Flow;
use crate::analysis::locals::Locals;
use crate::analysis::origin::Origin;
use crate::analysis::plan::{Plan, Stop};
use crate::analysis::records::Records;
use crate::analysis::shape::Shape;
use crate::llvm::{Block, Builder, Location, Module, Op, Value};
use crate::primitives::Primitive;
use crate::{Options, Result};

/// Makes plain values of the variables in which masks and phis are kept, and takes the tests for a full warp and
/// for guards out of loops.
const PROMOTE: &str = "function(mem2reg,instsimplify,early-cse,adce,simplifycfg,\
    loop-mssa(licm<no-allowspeculation>,simple-loop-unswitch<nontrivial>),instsimplify,adce,lcssa)";
const TIDY: &str = "always-inline,function(mem2reg,sccp,early-cse<memssa>,simplifycfg,instsimplify,\
    lower-expect,loop-mssa(licm),early-cse<memssa>,adce,simplifycfg)";

/// A kernel, with what is known of it.
pub struct Source<'a> {
    pub kernel: Value,
    pub flow: &'a Flow,
    pub locals: &'a Locals,
    pub plan: &'a Plan,
}

/// One vector form of a kernel, as [`hipshare_grid::image::Variant`] describes it.
pub struct Variant {
    pub run: Value,
    pub frame: u64,
    pub level: Level,
    pub width: u32,
    pub group: u32,
    step: Value,
    kernel: Value,
    /// The file and line of each barrier.
    barriers: Vec<(Value, Value)>,
    polls: bool,
}

/// Writes a step function.
struct Widener<'a> {
    b: Builder<'a>,
    source: &'a Source<'a>,
    options: &'a Options,
    level: Level,
    width: u32,
    context: Context,
    /// Where the kernel counts as inlined.
    scope: Option<Location>,
    inlined: HashMap<Location, Location>,
    values: HashMap<Value, Wide>,
    /// The lanes at work, one bit for each, and whether they are known to be all.
    mask: Value,
    is_full: bool,
    /// Those of the instructions that are being written for all lanes.
    records: Records,
    /// The vectors of flags that bits stand for, within one of the kernel's blocks.
    flags: HashMap<Value, Value>,
    /// The code of each stop, and the variables that hold its waiting lanes and each phi's parts.
    starts: HashMap<Stop, Block>,
    waiting: HashMap<Stop, Value>,
    phis: HashMap<Value, Vec<Value>>,
    /// Room in which single lanes reach vectors, by its size.
    rooms: HashMap<u64, Vec<Value>>,
    barriers: Vec<(Value, Value)>,
    polls: usize,
    /// The variables for lanes that a mask has named in vain, and for the file and line of that call.
    unmet: Option<[Value; 3]>,
}

/// Writes a variant, which [`finish`] must then be given.
pub fn widen(module: &Module, source: &Source, level: Level, options: &Options) -> Variant {
    let (kernel, width) = (source.kernel, source.plan.width);
    let (step, context) = blocks::declare_step(module, kernel, level, width);
    let run = blocks::declare_run(module, level);
    let scope = module.describe(step, kernel);
    module.describe(run, kernel);
    let uniform = |(parameter, &value)| (parameter, Wide::uniform(value));
    let mut widener = Widener {
        b: Builder::at_end(module, step.add_block()),
        source,
        options,
        level,
        width,
        scope,
        inlined: HashMap::default(),
        values: kernel.parameters().into_iter().zip(&context.arguments).map(uniform).collect(),
        mask: context.lanes,
        context,
        is_full: false,
        records: Records::default(),
        flags: HashMap::default(),
        starts: HashMap::default(),
        waiting: HashMap::default(),
        phis: HashMap::default(),
        rooms: HashMap::default(),
        barriers: Vec::new(),
        polls: 0,
        unmet: None,
    };
    widener.b.locate(scope);
    widener.kernel();
    Variant {
        run,
        frame: source.locals.bytes,
        level,
        width,
        group: source.plan.row,
        step,
        kernel,
        barriers: widener.barriers,
        polls: widener.polls > 0,
    }
}

/// Makes variants ready to run. The optimiser must be told to leave all other functions alone.
pub fn finish<'a>(module: &Module, variants: impl Iterator<Item = &'a mut Variant>) -> Result<()> {
    module.optimise(PROMOTE)?;
    for variant in variants {
        resume::cut_at_barriers(module, variant);
        blocks::define_run(module, variant);
    }
    module.optimise(TIDY)
}

impl Widener<'_> {
    fn locate(&mut self, instruction: Value) {
        let inline = |(place, scope): (Location, _)| {
            *self.inlined.entry(place).or_insert_with(|| place.inlined_at(scope))
        };
        let place = instruction.location().zip(self.scope).map(inline);
        self.b.locate(place.or(self.scope));
    }

    /// Widens any instruction but a phi or a terminator.
    fn instruction(&mut self, instruction: Value) {
        self.locate(instruction);
        // A vector's access is not volatile itself.
        if instruction.is_volatile() && instruction.address().is_some_and(|it| Origin::of(it).is_common()) {
            self.b.keep_order();
        }
        let wide = match (instruction.op(), self.source.plan.shape(instruction)) {
            _ if is_a_hint(instruction) => return,
            (Op::Call, _) if Primitive::of(instruction).is_some() => self.primitive(instruction),
            (Op::Alloca, _) => self.local(instruction),
            (Op::Fence, _) => Wide::uniform(self.b.copy(instruction, &[])),
            (Op::Load, _) => self.load(instruction),
            (Op::Store, _) => self.store(instruction),
            (Op::Update, _) => self.update(instruction),
            (_, Shape::Line(line)) => self.line(instruction, line),
            (Op::Call, _) => self.call(instruction),
            _ => self.varying(instruction),
        };
        self.values.insert(instruction, wide);
    }
}

fn is_a_hint(instruction: Value) -> bool {
    let hints = [
        "lifetime.",
        "dbg.",
        "invariant.",
        "assume",
        "experimental.noalias",
        "prefetch",
        "sideeffect",
        "fake.use",
    ];
    instruction.intrinsic().is_some_and(|name| hints.iter().any(|hint| name.starts_with(hint)))
}
