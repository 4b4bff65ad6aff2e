//! What we use of PyTorch's C++ library, c10, for which Python has no way in.
//!
//! The wheel is built without PyTorch, so the layouts are written out here. Each is checked against the
//! loaded library before anything is written through it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

use pyo3::intern;
use pyo3::prelude::*;

use crate::error::Error;
use hipshare_os::linkage::Library;

pub type Deleter = unsafe extern "C-unwind" fn(context: *mut c_void);
pub type Allocate = unsafe extern "C-unwind" fn(this: *mut c_void, size: usize) -> DataPtr;
pub type RawDeleter = unsafe extern "C-unwind" fn(this: *mut c_void) -> Option<Deleter>;
type CheckFail = unsafe extern "C-unwind" fn(*const c_char, *const c_char, u32, *const c_char) -> !;

/// Where a `c10::StorageImpl` has its `DataPtr`: after a vtable's address and the reference counts.
const DATA_PTR_OFFSET: usize = 16;

// The words of an allocator's vtable. An object points past the two that describe its type, at the two
// destructors.
const FIRST_METHOD: usize = 2;
const ALLOCATE: usize = 4;
const IS_SIMPLE_DATA_PTR: usize = 5;
const RAW_DELETER: usize = 6;

/// `c10::DataPtr`: a storage's bytes. PyTorch calls `deleter(context)` when it lets go of them.
#[repr(C)]
pub struct DataPtr {
    pub data: *mut c_void,
    pub deleter: Option<Deleter>,
    pub context: *mut c_void,
    device_type: i8,
    device_index: i8,
}

impl DataPtr {
    pub fn on_host(data: *mut c_void, deleter: Deleter) -> Self {
        Self { data, deleter: Some(deleter), context: data, device_type: 0, device_index: -1 }
    }

    /// The same bytes, which `deleter` lets go of with this context.
    pub fn owned_by<T>(&self, context: Box<T>, deleter: Deleter) -> Self {
        Self { deleter: Some(deleter), context: Box::into_raw(context).cast(), ..*self }
    }

    pub fn is_freed_by(&self, deleter: Deleter) -> bool {
        self.deleter.is_some_and(|own| ptr::fn_addr_eq(own, deleter))
    }

    /// Does what PyTorch does when it lets go.
    pub fn free(self) {
        if let Some(deleter) = self.deleter.filter(|_| !self.context.is_null()) {
            // SAFETY: the value has been taken out of its storage, so this is the one call.
            unsafe { deleter(self.context) };
        }
    }

    /// Where a `torch.UntypedStorage` should have one. Unlike asking for its address, this suits every kind.
    pub fn place_in(storage: &Bound<'_, PyAny>) -> PyResult<*mut Self> {
        let implementation: usize = storage.getattr(intern!(storage.py(), "_cdata"))?.extract()?;
        Ok((implementation + DATA_PTR_OFFSET) as *mut Self)
    }

    /// The one inside a `torch.UntypedStorage` whose bytes are at `address`. It lives as long as the storage.
    pub fn of_storage(storage: &Bound<'_, PyAny>, address: usize) -> PyResult<*mut Self> {
        let pointer = Self::place_in(storage)?;
        // SAFETY: `_cdata` is the live `StorageImpl`, which is longer than this in every version.
        let found = unsafe { (*pointer).data };
        if found.addr() == address {
            Ok(pointer)
        } else {
            Err(unsupported("its storages are laid out otherwise"))
        }
    }
}

/// The address and the size of a `torch.UntypedStorage`'s bytes.
pub fn bytes_of(storage: &Bound<'_, PyAny>) -> PyResult<(usize, usize)> {
    let address = storage.call_method0(intern!(storage.py(), "data_ptr"))?.extract()?;
    Ok((address, storage.call_method0(intern!(storage.py(), "nbytes"))?.extract()?))
}

/// PyTorch's default allocator of host memory, with the methods that it came with.
pub struct HostAllocator {
    object: usize,
    vtable: &'static [usize],
    pub allocate: Allocate,
    pub deleter: Deleter,
    check_fail: CheckFail,
}

impl HostAllocator {
    pub fn find() -> PyResult<Self> {
        let get = |name| {
            // SAFETY: both names below are of functions that take nothing and return an allocator.
            symbol(name).map(|get| unsafe { mem::transmute::<*mut c_void, extern "C" fn() -> usize>(get)() })
        };
        let object = get(c"_ZN3c1022GetDefaultCPUAllocatorEv")?;
        if object != get(c"_ZN3c1015GetCPUAllocatorEv")? {
            return Err(unsupported("another library has replaced its CPU allocator"));
        }
        let vtable = words(symbol(c"_ZTVN3c1019DefaultCPUAllocatorE")?);
        let is_simple = symbol(c"_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE")?;
        if vtable.len() <= RAW_DELETER || vtable[IS_SIMPLE_DATA_PTR] != is_simple.addr() {
            return Err(unsupported("its allocators have other methods"));
        }
        let check_fail = symbol(c"_ZN3c106detail14torchCheckFailEPKcS2_jS2_")?;
        // SAFETY: the methods are those on either side of the one that was checked, and the function's
        // name spells its signature.
        let (allocate, raw_deleter, check_fail) = unsafe {
            (
                mem::transmute::<usize, Allocate>(vtable[ALLOCATE]),
                mem::transmute::<usize, RawDeleter>(vtable[RAW_DELETER]),
                mem::transmute::<*mut c_void, CheckFail>(check_fail),
            )
        };
        // SAFETY: they are this object's methods.
        let (sample, deleter) = unsafe { (allocate(object as _, 1), raw_deleter(object as _)) };
        let as_expected = sample.context == sample.data && sample.device_type == 0;
        let Some(deleter) = deleter.filter(|_| as_expected) else {
            return Err(unsupported("its data pointers are laid out otherwise"));
        };
        // SAFETY: the sample is ours to free.
        unsafe { deleter(sample.context) };
        Ok(Self { object, vtable, allocate, deleter, check_fail })
    }

    /// Gives the allocator other methods, for good.
    ///
    /// `c10::SetCPUAllocator` would miss the storages that exist already, which remember their allocator,
    /// and those that ask for the default one by name, as `copy.deepcopy` does.
    ///
    /// # Safety
    /// The methods keep `c10::Allocator`'s contract, also for the memory that it has handed out so far.
    pub unsafe fn replace_methods(&self, allocate: Allocate, raw_deleter: RawDeleter) {
        let vtable = self.vtable.to_vec().leak();
        vtable[ALLOCATE] = allocate as usize;
        vtable[RAW_DELETER] = raw_deleter as usize;
        // SAFETY: the object is a writable static, and starts with its vtable's address.
        let current = unsafe { AtomicPtr::from_ptr(self.object as *mut *mut usize) };
        current.store(vtable.as_mut_ptr().wrapping_add(FIRST_METHOD), Release);
    }

    /// Throws the C++ exception that reaches Python as a `RuntimeError`.
    ///
    /// # Safety
    /// PyTorch is the caller, through a function that may unwind.
    pub unsafe fn throw(&self, message: &CStr) -> ! {
        // SAFETY: the strings outlive the call, which copies them.
        unsafe { (self.check_fail)(c"allocate".as_ptr(), c"hipshare".as_ptr(), 0, message.as_ptr()) }
    }
}

fn symbol(name: &CStr) -> PyResult<*mut c_void> {
    let library = Library::loaded(c"libc10.so").ok_or_else(|| unsupported("it has not loaded libc10.so"))?;
    library
        .symbol(name)
        .map(NonNull::as_ptr)
        .ok_or_else(|| unsupported(&format!("libc10.so has no {name:?}")))
}

/// All of the constant that `symbol` found, by its size in the library's symbol table.
fn words(constant: *mut c_void) -> &'static [usize] {
    const RTLD_DL_SYMENT: c_int = 1;
    let (mut place, mut entry) = (MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: with this flag, `entry` stays null or gets the symbol's entry. Its library stays loaded.
    unsafe {
        libc::dladdr1(constant, place.as_mut_ptr(), &mut entry, RTLD_DL_SYMENT);
        let size = entry.cast::<libc::Elf64_Sym>().as_ref().map_or(0, |entry| entry.st_size as usize);
        slice::from_raw_parts(constant.cast(), size / size_of::<usize>())
    }
}

fn unsupported(cause: &str) -> PyErr {
    Error::new_err(format!(
        "hipshare.torch.allocator() and install() cannot work with this PyTorch: {cause}; make the tensors \
         with a hipshare.Pool, or let share() copy them"
    ))
}
