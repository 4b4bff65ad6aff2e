//! Turns clang's code for an AMD GPU into code for one thread on the host, simple enough to analyse.

mod assembly;
mod copies;
mod inline;
mod intrinsics;
mod overtaking;
mod refuse;
mod retarget;
pub mod shared;
mod tolerate;
mod variables;

pub use overtaking::mark_waiting_loops;
pub use variables::lay_out_shared;

use crate::llvm::Module;
use crate::{Options, Result};

/// Nothing here copies a branch or merges two, which would change the lanes that run together. Nor are loops
/// unrolled: a vector's registers are too few to hold an array.
const SIMPLIFY: &str = "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,\
    lower-constant-intrinsics,sccp,loop-mssa(licm<no-allowspeculation>,loop-rotate,licm),simplifycfg,\
    instcombine<no-verify-fixpoint>,loop(indvars,loop-deletion),sroa,gvn<no-load-pre>,memcpyopt,dse,adce,\
    simplifycfg,instcombine<no-verify-fixpoint>),globaldce";
/// Takes short vectors apart.
const FLATTEN: &str = "function(sroa,scalarizer<load-store>,early-cse,adce,simplifycfg)";
/// Gives each loop one entry and one way back, and each value that leaves it a phi.
const SHAPE_LOOPS: &str = "function(lower-switch,fix-irreducible,loop-simplify,lcssa)";

pub fn prepare(bitcode: &[u8], options: &Options) -> Result<Module> {
    let module = retarget::retarget(bitcode, options)?;
    for function in module.definitions() {
        refuse::check_layouts(function)?;
        assembly::replace(&module, function);
        intrinsics::replace(&module, function);
        tolerate::tolerate(&module, function);
    }
    if options.for_debugger {
        module.optimise("always-inline,function(lower-constant-intrinsics),globaldce")?;
        variables::bind_built_in(&module, false)?;
    } else {
        inline::inline(&module)?;
        variables::bind_built_in(&module, true)?;
        module.optimise(SIMPLIFY)?;
        for function in module.definitions() {
            copies::expand(&module, function);
        }
        module.optimise(FLATTEN)?;
    }
    module.definitions().for_each(tolerate::any_alignment);
    refuse::check(&module, options)?;
    module.optimise(SHAPE_LOOPS)?;
    Ok(module)
}
