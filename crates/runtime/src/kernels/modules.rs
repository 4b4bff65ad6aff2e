//! Code objects that are loaded at run time. A function's handle stands in the registry where a stub would, so
//! every call that takes a kernel takes it too.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use hipshare_backend::{Address, Module, Variable};
use hipshare_code::{Object, Refusal};

use super::registry::{Symbol, Symbols};
use super::{Image, Kernels, Registry};
use crate::handle::{FunctionHandle, ModuleHandle};
use crate::report::Notice;
use crate::{Code, Error, Result, ensure, error};

/// How many of a module's kernels an error names.
const MOST_NAMED: usize = 8;

pub(super) struct LoadedModule {
    code: Arc<dyn Module>,
    functions: BTreeMap<CString, FunctionHandle>,
    /// The addresses of the variables that the program has asked for.
    variables: BTreeSet<Address>,
    _notice: Notice,
}

/// The error for what could not be read as a code object. `origin` says where that was.
pub fn refused_object(origin: impl Display, refusal: Refusal) -> Error {
    let code = match &refusal {
        Refusal::Unreadable(error) if error.kind() == io::ErrorKind::OutOfMemory => Code::OutOfMemory,
        Refusal::Unreadable(error) if hipshare_os::is_out_of_descriptors(error) => Code::OutOfMemory,
        Refusal::Unreadable(_) => Code::FileNotFound,
        Refusal::OtherGpu(_) => Code::NoBinaryForGpu,
        _ => Code::InvalidImage,
    };
    Error::new(code, format_args!("cannot load {origin}: {refusal}"))
}

impl Registry {
    /// Loads a code object, which `device` must be able to run.
    ///
    /// # Safety
    /// Our compiler made it.
    pub unsafe fn load_module(
        &self,
        kernels: &'static Kernels,
        device: usize,
        Object { content, code }: Object,
    ) -> Result<ModuleHandle> {
        let (backend, size) = (kernels.devices.backend, code.len());
        let (made_for, running) = (content.backend(), backend.kind().name());
        ensure!(
            made_for == running,
            NoBinaryForGpu,
            "this code object was compiled for the {made_for} back end and the process runs on {running}; \
             compile it again with `hipshare cc --genco --backend {running}`"
        );
        ensure!(
            content.is_linked(),
            InvalidImage,
            "this code object was compiled with -fgpu-rdc and has not been linked; give it to hiprtcLinkAddData, \
             and load what hiprtcLinkComplete makes"
        );
        // SAFETY: the caller's promise.
        let code = unsafe { backend.load_object(code)? };
        let (names, image) = (code.kernel_names(device)?, Image::loaded(backend.kind(), code.clone()));
        let _notice = kernels.reporter.post(move |report| {
            report.memory.modules.count += 1;
            report.memory.modules.bytes += size;
        });
        let mut symbols = self.0.write();
        let empty = LoadedModule { code, functions: BTreeMap::new(), variables: BTreeSet::new(), _notice };
        let module = symbols.modules.insert(empty);
        for name in names {
            let function = symbols.functions.insert(module);
            symbols.add(function.0 as Address, Symbol::Kernel(image.clone(), name.as_c_str().into()));
            symbols.modules.get_mut(module)?.functions.insert(name, function);
        }
        Ok(module)
    }

    /// Forgets a module at once. Its code and variables stay for the work that is queued, and for graphs.
    pub fn unload_module(&self, kernels: &'static Kernels, module: ModuleHandle) -> Result<()> {
        let mut symbols = self.0.write();
        let removed = symbols.modules.remove(module)?;
        let mut loaded = Vec::new();
        for &function in removed.functions.values() {
            symbols.functions.remove(function)?;
            symbols.registered.remove(&(function.0 as Address));
            loaded.extend(symbols.forget_kernel(function.0 as Address, kernels.devices.count()));
        }
        for &address in &removed.variables {
            kernels.memory.remove_variable(address);
        }
        drop(symbols);
        kernels.unloading.drop_after_queued_work(Box::new((removed, loaded)));
        Ok(())
    }

    /// A module's functions, each with its linker name, in the order of those.
    pub fn functions(&self, module: ModuleHandle) -> Result<Vec<(CString, FunctionHandle)>> {
        Ok(self.0.read().modules.get(module)?.functions.clone().into_iter().collect())
    }

    /// The function with this linker name.
    pub fn function(&self, module: ModuleHandle, name: &CStr) -> Result<FunctionHandle> {
        let symbols = self.0.read();
        let functions = &symbols.modules.get(module)?.functions;
        functions.get(name).copied().ok_or_else(|| {
            let (count, first) = (functions.len(), Vec::from_iter(functions.keys().take(MOST_NAMED)));
            error!(
                NotFound,
                "the module has no kernel {name:?} among its {count}, which start with {first:?}; declare the \
                 kernel extern \"C\", or give its lowered name"
            )
        })
    }

    /// The module that has a function.
    pub fn module_of(&self, function: FunctionHandle) -> Result<ModuleHandle> {
        self.0.read().functions.get(function).copied()
    }

    /// A module's variable with this linker name, on `device`.
    pub fn module_variable(
        &self,
        kernels: &'static Kernels,
        module: ModuleHandle,
        device: usize,
        name: &CStr,
    ) -> Result<Variable> {
        let code = self.0.read().modules.get(module)?.code.clone();
        ensure!(self.function(module, name).is_err(), NotFound, "{name:?} is a kernel, and not a variable");
        let found = code.variable(device, name).map_err(|error| match Error::from(error) {
            error if error.code() != Code::InvalidSymbol => error,
            _ => error!(
                NotFound,
                "the module has no variable {name:?}; give its linker name, and if it is static or const, a name \
                 expression"
            ),
        })?;
        // Under the lock, so that an unload on another thread sees it.
        let Symbols { modules, .. } = &mut *self.0.write();
        if modules.get_mut(module)?.variables.insert(found.address) {
            kernels.memory.add_variable(device, found.address, found.size, found.is_managed);
        }
        Ok(found)
    }
}
