//! Kernels that know their names, and the memory that their arguments point into.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;

use delegate::delegate;
use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::{Address, Kernel, KernelInfo, Module, Parameter, Result, Variable, cpu_code};

use super::op::Touch;
use super::{probes, schedule};
use crate::journal::report;
use crate::memory::pageable::is_pageable;
use crate::memory::table;
use crate::record::{Finding, Kind};
use crate::site::{self, Site};
use crate::uses::Extent;

/// How many different pointers of one launch are followed.
const MOST_POINTERS: usize = 32;
/// How many unloaded code objects keep their lines.
const MOST_UNLOADED: usize = 256;

/// A kernel, as the program wrote it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Source {
    pub name: String,
    /// A function that has the line of its definition.
    pub stub: Address,
    /// See [`hipshare_grid::Kernel::signals`].
    pub signals: bool,
}

pub(crate) struct NamingModule {
    pub inner: Arc<dyn Module>,
    /// A code object's library, as [`site::store_library`] has named it.
    pub library: Option<String>,
    /// Those that the program has asked for.
    pub variables: Mutex<BTreeMap<CString, Variable>>,
}

/// A code object that the program has unloaded.
struct Unloaded {
    _code: Arc<dyn Module>,
    variables: BTreeMap<CString, Variable>,
}

static UNLOADED: Mutex<VecDeque<Unloaded>> = Mutex::new(VecDeque::new());

/// The name of the variable at `address`, if its module has been unloaded.
pub(super) fn unloaded_variable(address: Address) -> Option<CString> {
    let unloaded = UNLOADED.lock();
    let mut variables = unloaded.iter().flat_map(|module| &module.variables);
    variables.find(|(_, it)| address.wrapping_sub(it.address) < it.size).map(|(name, _)| name.clone())
}

impl Drop for NamingModule {
    /// A place is an address until it is reported, so an unloaded code object keeps its addresses for a time.
    fn drop(&mut self) {
        if self.library.is_some() {
            let mut unloaded = UNLOADED.lock();
            unloaded.push_front(Unloaded {
                _code: self.inner.clone(),
                variables: std::mem::take(self.variables.get_mut()),
            });
            let oldest = unloaded.remove(MOST_UNLOADED);
            // Closing it takes the loader's lock.
            drop(unloaded);
            drop(oldest);
        }
    }
}

impl Module for NamingModule {
    fn kernel(&self, device: usize, name: &CStr) -> Result<Arc<dyn Kernel>> {
        let inner = self.inner.kernel(device, name)?;
        let code = cpu_code(&*inner);
        if let Some(library) = &self.library {
            site::name_library(code.stub(), library);
        }
        let source = Source { name: code.name().into(), stub: code.stub(), signals: code.signals() };
        Ok(Arc::new(Named { inner, source: Arc::new(source) }))
    }

    fn variable(&self, device: usize, name: &CStr) -> Result<Variable> {
        self.inner
            .variable(device, name)
            .inspect(|&found| _ = self.variables.lock().insert(name.into(), found))
    }

    fn kernel_names(&self, device: usize) -> Result<Vec<CString>> {
        self.inner.kernel_names(device)
    }
}

pub(super) struct Named {
    pub inner: Arc<dyn Kernel>,
    pub source: Arc<Source>,
}

impl Named {
    pub fn of(kernel: &dyn Kernel) -> &Self {
        (kernel as &dyn Any).downcast_ref().expect("a kernel of the checked back end")
    }

    /// The buffers that words of the arguments point into. Any word may only look like a pointer.
    ///
    /// # Safety
    /// `arguments` holds a pointer to a value for each parameter.
    pub unsafe fn touches(&self, arguments: *const *const c_void) -> Vec<Touch> {
        let words = self.parameters().iter().enumerate().flat_map(|(index, parameter)| {
            // SAFETY: the word is within the caller's value. It is read as it is, padding and all.
            let word =
                move |word| unsafe { (*arguments.add(index)).cast::<[u8; 8]>().add(word).read_volatile() };
            (0..parameter.size / 8).map(word).map(Address::from_ne_bytes)
        });
        let touch = |address| {
            let buffer = table::find(address).filter(|buffer| buffer.contains(address))?;
            Some(Touch { extent: Extent::run(address - buffer.base, 1), buffer, write: None })
        };
        words.filter(|&word| word > u32::MAX as usize).filter_map(touch).take(MOST_POINTERS).collect()
    }

    /// Warns of an argument that points at ordinary host memory, at the first launch from a place.
    ///
    /// # Safety
    /// As for [`Self::touches`].
    pub unsafe fn check_pointers(&self, arguments: *const *const c_void, site: Site) {
        // A larger value's padding may hold anything.
        let words = self.parameters().iter().enumerate().filter(|(_, it)| (it.size, it.alignment) == (8, 8));
        let is_wrong = |&index: &usize| {
            // SAFETY: the caller vouches for the value.
            is_pageable(unsafe { (*arguments.add(index)).cast::<Address>().read_unaligned() })
        };
        if probes::is_first_launch(site)
            && let Some(index) = words.map(|(index, _)| index).find(is_wrong)
        {
            let summary = format!(
                "argument {} of kernel {} points at ordinary host memory, which most GPUs cannot reach; copy it to the \
                 device, or use pinned or managed memory",
                index + 1,
                self.source.name
            );
            report(Kind::Portability, Finding::new(summary).at("launched", site));
        }
    }
}

impl Kernel for Named {
    delegate! {
        to self.inner {
            fn parameters(&self) -> &[Parameter];
            fn info(&self) -> KernelInfo;
            fn allow_dynamic_shared(&self, bytes: usize) -> Result<()>;
            fn occupancy(&self, threads: u32, dynamic_shared: usize) -> Result<u32>;
        }
    }

    fn retire(&self) {
        schedule::want_all();
        self.inner.retire();
    }
}
