//! Writes the tables of [`hipshare_grid::image`], and has the host's code register them.

use hipshare_grid::image::VERSION;

use crate::llvm::{Module, Type, Value};
use crate::warps::Variant;
use crate::{Error, Result, SUFFIX, kernel, primitives, readable, state, threads};

const IMAGE: &str = "__hipshare_image";
/// Early, so that the user's own static constructors and destructors can use the kernels.
const CONSTRUCTOR_PRIORITY: u32 = 101;

pub struct Kernel {
    pub function: Value,
    pub shared: u64,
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
/// unless its device code is `separate`ly compiled.
pub fn define(module: &Module, kernels: &[Kernel], warp_size: Option<u32>, separate: bool) {
    let text = |text: &str| module.add_constant(Value::string(text));
    let mut variables = Vec::new();
    for variable in module.variables().filter(|it| !it.is_local() && !primitives::is_ours(&it.name())) {
        let name = variable.name();
        let is_pointer_to_managed = module
            .variable(&format!("{name}.managed"))
            .or(module.variable(&format!("{name}.managed{SUFFIX}")))
            .is_some();
        if variable.is_defined() && !variable.is_thread_local() && !is_pointer_to_managed {
            let symbol = text(name.strip_suffix(".managed").unwrap_or(&name));
            variables.push(Value::record(&[symbol, variable, size(variable.value_type().size())]));
        }
        variable.rename(&(name + SUFFIX));
        if variable.is_defined() && !separate {
            variable.make_local();
        }
    }

    let locate = state::define_locate(module);
    let describe = |Kernel { function, shared, variants }: &Kernel| {
        let symbol = function.name();
        function.make_local().rename(&format!("{symbol}{SUFFIX}"));
        let most_threads = function.setting(kernel::MARK).and_then(|most| most.parse::<u32>().ok());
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
            Value::i32(most_threads.unwrap_or(0)),
            *function,
            text(&plain_name(&symbol)),
        ];
        let entries = [locate, threads::entry(module, *function), Type::pointer().zero()];
        let rest = [text(&symbol), size(*shared)];
        Value::record(
            &[&head[..], &table(module, parameters), &entries, &rest, &table(module, variants)].concat(),
        )
    };
    let head = [Value::i32(VERSION), Value::i32(warp_size.unwrap_or(0))];
    let tables = [table(module, kernels.iter().map(describe)), table(module, variables.into_iter())];
    module.add_variable(IMAGE, Value::record(&[head, tables[0], tables[1]].concat())).set_read_only(true);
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

/// Puts `device` into the host's module, in place of the code for an AMD GPU that clang has that register.
pub fn attach(host: &Module, device: Module) -> Result<()> {
    host.absorb(device)?;
    let image = host.variable(IMAGE).expect("the device's module has one").make_local();
    // clang registers nothing for a file without kernels and device variables.
    let Some(wrapper) = host.variable("__hip_fatbin_wrapper") else { return Ok(()) };
    let placeholder = wrapper.initializer().map(|fields| fields.operand(2));
    wrapper.replace_uses(image);
    wrapper.delete();
    placeholder.into_iter().filter(|it| it.is_variable() && !it.is_used()).for_each(Value::delete);
    for (amds, ours) in [
        ("__hipRegisterFatBinary", "__hipshareRegisterImage"),
        ("__hipRegisterManagedVar", "__hipshareRegisterManaged"),
    ] {
        host.function(amds).into_iter().for_each(|hook| hook.rename(ours));
    }

    let constructors = host.variable("llvm.global_ctors");
    let (constructors, list) = constructors
        .zip(constructors.and_then(Value::initializer))
        .ok_or_else(|| Error::Internal("clang has made no constructor".into()))?;
    let hasten = |entry: Value| match entry.operand(1).name().as_str() {
        "__hip_module_ctor" => {
            Value::record(&[Value::i32(CONSTRUCTOR_PRIORITY), entry.operand(1), entry.operand(2)])
        }
        _ => entry,
    };
    constructors.initialize(Value::array(
        list.ty().member(0),
        &list.operands().into_iter().map(hasten).collect::<Vec<_>>(),
    ));
    Ok(())
}
