//! Shares a module's vector code out, since generating it takes most of the time and a module gets one core.
//!
//! The parts depend on the code alone, so that every machine makes the same object of a source.

use std::cmp::Reverse;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use foldhash::{HashMap, HashMapExt, HashSet};

use crate::llvm::{Linkage, Module, Value};
use crate::{Result, warps};

/// The fewest vector instructions that pay for a second process. Twice the processes need four times as many.
const SMALLEST: usize = 5000;
const MOST_PARTS: usize = 8;
/// So many scalar instructions take as long to generate as a vector's.
const SCALARS_PER_VECTOR: usize = 3;

/// For each function that moves, the number of its part. Part zero is what stays.
type Homes = HashMap<Value, usize>;

/// Takes functions out of `module`, which is to join `host`, and gives the bitcode of the modules that they go to.
pub fn take(module: &Module, host: &Module) -> Result<Vec<Vec<u8>>> {
    let homes = choose_homes(module, host);
    let Some(&last) = homes.values().max() else { return Ok(Vec::new()) };
    module.adopt_flags(host);
    // This sets the names that parts share apart from those of any other file.
    let tag = BuildHasherDefault::<DefaultHasher>::new().hash_one([module.bitcode(), host.bitcode()]);
    let is_shared = |global: &Value| homes.contains_key(global) || is_used_by(*global, &homes);
    let shared: Vec<_> = module.definitions().chain(module.variables()).filter(is_shared).collect();
    for (number, global) in shared.into_iter().enumerate() {
        if global.is_local() {
            global.rename(&format!("{}.{number}.{tag:x}", global.name()));
            global.set_linkage(Linkage::LLVMExternalLinkage).hide();
        } else if global.linkage() == Linkage::LLVMLinkOnceODRLinkage {
            // Its module must keep it even if it has no use for it.
            global.set_linkage(Linkage::LLVMWeakODRLinkage).hide();
        }
    }

    let part = |number: usize| {
        let own: HashSet<_> = homes.keys().filter(|it| homes[it] == number).map(|it| it.name()).collect();
        let copy = module.copy();
        let all = copy.definitions().chain(copy.variables()).filter(|it| it.is_defined() && !it.is_local());
        declare_only(&copy, all.filter(|it| !own.contains(&it.name())).collect())?;
        copy.optimise("globaldce")?;
        copy.verify()?;
        Ok(copy.bitcode())
    };
    let parts = (1..=last).map(part).collect::<Result<_>>()?;
    declare_only(module, homes.into_keys().collect())?;
    Ok(parts)
}

/// Gives each function, the largest first, to the part that has the least.
fn choose_homes(module: &Module, host: &Module) -> Homes {
    let size = |function: &Value| function.instructions().count();
    let (mut vectors, mut scalars): (Vec<_>, Vec<_>) =
        module.definitions().partition(|&it| warps::is_vector_code(it));
    scalars.extend(host.definitions());
    let (staying, moving) =
        (scalars.iter().map(size).sum::<usize>(), vectors.iter().map(size).sum::<usize>());
    let count = (4 * moving / SMALLEST).isqrt().clamp(1, MOST_PARTS);
    let mut loads = vec![0; count];
    loads[0] = staying / SCALARS_PER_VECTOR;

    vectors.sort_by_cached_key(|function| Reverse(size(function)));
    let mut homes = Homes::new();
    for function in vectors {
        let lightest = (0..count).min_by_key(|&part| loads[part]).expect("there is a part");
        loads[lightest] += size(&function);
        if lightest > 0 {
            homes.insert(function, lightest);
        }
    }
    homes
}

fn is_used_by(value: Value, functions: &Homes) -> bool {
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
