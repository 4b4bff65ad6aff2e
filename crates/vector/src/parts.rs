//! Shares a module's vector code out, since generating it takes most of the time and a module gets one core.

use foldhash::{HashMap, HashMapExt};

use crate::llvm::{Linkage, Module, Value};
use crate::{Result, warps};

/// The fewest vector instructions that pay for starting a process.
const SMALLEST: usize = 2500;
/// So many scalar instructions take as long to generate as a vector's.
const SCALARS_PER_VECTOR: usize = 3;

/// How a file's code may be split.
pub struct Split {
    /// The most modules.
    pub most: usize,
    /// Sets the names that they share apart from those of any other file.
    pub tag: u64,
}

/// Takes functions out of `module`, which is to join `host`, and gives the bitcode of the modules that they go to.
pub fn take(module: &Module, host: &Module, split: &Split) -> Result<Vec<Vec<u8>>> {
    let size = |function: &Value| function.instructions().count();
    let (mut vectors, scalars): (Vec<_>, Vec<_>) =
        module.definitions().partition(|&it| warps::is_vector_code(it));
    let staying =
        scalars.into_iter().chain(host.definitions()).map(|it| size(&it)).sum::<usize>() / SCALARS_PER_VECTOR;
    let moving = vectors.iter().map(size).sum::<usize>();
    let mut loads = vec![0; ((staying + moving) / SMALLEST).min(1 + moving / SMALLEST).clamp(1, split.most)];
    loads[0] = staying;

    vectors.sort_by_cached_key(|function| std::cmp::Reverse(size(function)));
    let mut homes = HashMap::new();
    for function in vectors {
        let lightest = (0..loads.len()).min_by_key(|&part| loads[part]).expect("there is a part");
        loads[lightest] += size(&function);
        homes.extend((lightest > 0).then_some((function, lightest)));
    }
    let is_shared = |global: &Value| homes.contains_key(global) || is_used_by(*global, &homes);
    let shared: Vec<_> = module.definitions().chain(module.variables()).filter(is_shared).collect();
    for (number, global) in shared.into_iter().enumerate() {
        if global.is_local() {
            global.rename(&format!("{}.{number}.{:x}", global.name(), split.tag));
            global.set_linkage(Linkage::LLVMExternalLinkage).hide();
        } else if global.linkage() == Linkage::LLVMLinkOnceODRLinkage {
            // Its module must keep it even if it has no use for it.
            global.set_linkage(Linkage::LLVMWeakODRLinkage).hide();
        }
    }

    let part = |number: usize| {
        let own: Vec<_> =
            homes.iter().filter(|&(_, &home)| home == number).map(|(it, _)| it.name()).collect();
        let copy = module.copy();
        let all = copy.definitions().chain(copy.variables()).filter(|it| it.is_defined() && !it.is_local());
        declare_only(&copy, all.filter(|it| !own.contains(&it.name())).collect())?;
        copy.optimise("globaldce")?;
        Ok(copy.bitcode())
    };
    let parts = (1..loads.len()).filter(|&number| loads[number] > 0).map(part).collect::<Result<_>>()?;
    declare_only(module, homes.into_keys().collect())?;
    Ok(parts)
}

fn is_used_by(value: Value, functions: &HashMap<Value, usize>) -> bool {
    value.users().into_iter().any(|user| match user {
        _ if user.is_instruction() => functions.contains_key(&user.block().function()),
        _ => !user.is_variable() && !user.is_function() && is_used_by(user, functions),
    })
}

fn declare_only(module: &Module, definitions: Vec<Value>) -> Result<()> {
    for definition in definitions {
        definition.leave_group();
        definition.make_available_elsewhere();
    }
    module.optimise("elim-avail-extern")
}
