//! Writes the tables of [`hipshare_grid::image`].

use hipshare_grid::image::VERSION;
use hipshare_grid::library::VARIABLES;

use crate::host::IMAGE;
use crate::llvm::{Module, Type, Value};
use crate::warps::Variant;
use crate::{Options, SUFFIX, kernel, primitives, readable, state, threads};

pub struct Kernel {
    pub function: Value,
    pub shared: u64,
    pub signals: bool,
    pub polls: bool,
    pub variants: Vec<Variant>,
}

fn size(number: u64) -> Value {
    Value::i64(number as i64)
}

/// A table's address and length. Even an empty one has an address.
fn table(module: &Module, rows: impl Iterator<Item = Value>) -> [Value; 2] {
    let rows: Vec<_> = rows.collect();
    let all = rows.first().map_or(size(0), |first| Value::array(first.ty(), &rows));
    [module.add_constant(all).aligned(8), size(rows.len() as u64)]
}

/// Describes the kernels and the variables that the host may name. The rest of the module becomes its own,
/// unless its device code is separately compiled.
pub fn define(module: &Module, kernels: &[Kernel], options: &Options) {
    let text = |text: &str| module.add_constant(Value::string(text));
    let mut variables = Vec::new();
    for variable in module.variables().filter(|it| !it.is_local() && !primitives::is_ours(&it.name())) {
        let name = variable.name();
        let is_pointer_to_managed = module
            .variable(&format!("{name}.managed"))
            .or(module.variable(&format!("{name}.managed{SUFFIX}")))
            .is_some();
        if variable.is_defined() && !variable.is_thread_local() && !is_pointer_to_managed {
            let managed = name.strip_suffix(".managed");
            let mut row = vec![text(managed.unwrap_or(&name)), variable, size(variable.value_type().size())];
            row.extend(options.is_code_object.then(|| size(managed.is_some().into())));
            variables.push(Value::record(&row));
        }
        variable.rename(&(name + SUFFIX));
        if variable.is_defined() && !options.separate {
            variable.make_local();
        }
    }

    // A code object's variables are in the rows of `hipshare_grid::library`, and not in its image.
    if options.is_code_object && !variables.is_empty() {
        let rows = Value::array(variables[0].ty(), &std::mem::take(&mut variables));
        module.add_variable("__hipshare_variables", rows).aligned(8).put_in_section(VARIABLES);
    }

    let locate = state::define_locate(module);
    let describe = |Kernel { function, shared, signals, polls, variants }: &Kernel| {
        let symbol = function.name();
        function.make_local().rename(&format!("{symbol}{SUFFIX}"));
        let most_threads = function.setting(kernel::MARK).and_then(|most| most.parse::<u16>().ok());
        let parameters =
            kernel::parameters(*function).into_iter().map(|it| Value::record(&[size(it.0), size(it.1)]));
        let variants = variants.iter().map(|it| {
            Value::record(&[
                it.run,
                size(it.frame),
                Value::i32(it.level as u32),
                Value::i32(it.width),
                Value::i32(it.group),
            ])
        });
        let head = [
            Value::i32(VERSION),
            Type::int(16).constant(most_threads.unwrap_or(0).into()),
            Type::int(8).constant((!signals).into()),
            // Its traits, which only the portable route has.
            Type::int(8).constant(0),
            *function,
            text(&plain_name(&symbol)),
        ];
        let entries = [locate, threads::entry(module, *function), Type::pointer().zero()];
        let rest = [text(&symbol), size(*shared), size((*polls).into())];
        Value::record(
            &[&head[..], &table(module, parameters), &entries, &rest, &table(module, variants)].concat(),
        )
    };
    let head = [Value::i32(VERSION), Value::i32(if options.knows_warp_size { options.warp_size } else { 0 })];
    let tables = [table(module, kernels.iter().map(describe)), table(module, variables.into_iter())];
    module.add_variable(IMAGE, Value::record(&[head, tables[0], tables[1]].concat())).set_read_only(true);
    // As on a GPU, device code is joined within one program or shared library.
    let is_exported = |it: &Value| !it.is_local() && it.name().ends_with(SUFFIX);
    module.functions().chain(module.variables()).filter(is_exported).for_each(Value::hide);
}

/// A kernel's name as its definition spells it.
fn plain_name(symbol: &str) -> String {
    let (full, mut depth) = (readable(symbol).replace("(anonymous namespace)::", ""), 0);
    let is_outside = |&letter: &char| {
        let before = depth;
        depth += i32::from("<({[".contains(letter)) - i32::from(">)}]".contains(letter));
        before == 0 && depth == 0
    };
    let name: String = full.chars().filter(is_outside).collect();
    name.rsplit([' ', ':']).find(|word| !word.is_empty()).unwrap_or(symbol).into()
}
