//! Pointer arguments. Only a C caller can make one, and it promises that it is null or valid, so the
//! entry points that take them need no `unsafe` of their own.

use std::ffi::{CStr, c_char, c_void};

use crate::call::Result;

/// Where the caller wants a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Out<T> {
    /// Stores what `make` gives. A null pointer is refused before `make` has changed anything.
    #[inline(always)]
    pub fn fill(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        self.require()?;
        self.offer(make()?);
        Ok(())
    }

    /// Stores a result.
    pub fn set(self, value: T) -> Result<()> {
        self.fill(|| Ok(value))
    }

    /// Stores a result, unless the pointer is null.
    #[inline(always)]
    pub fn offer(&self, value: T) {
        if !self.0.is_null() {
            // SAFETY: the C caller's promise.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    /// Whether the caller wants no result.
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Refuses a null pointer.
    #[inline(always)]
    pub fn require(&self) -> Result<()> {
        ensure!(
            !self.0.is_null(),
            InvalidValue,
            "the pointer for the result is null; pass the address of a variable"
        );
        Ok(())
    }

    /// One element, where the place is an array.
    ///
    /// # Safety
    /// The caller says that the array has more than `index` elements.
    pub unsafe fn element(self, index: usize) -> Self {
        Self(if self.0.is_null() { self.0 } else { self.0.wrapping_add(index) })
    }

    /// The same place, in a call that reads it first.
    pub fn as_input(&self) -> In<T> {
        In(self.0)
    }

    /// The same place, where another argument says that it has another type.
    ///
    /// # Safety
    /// HIP's documentation gives it the type `U` in this call.
    pub unsafe fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl Out<*mut c_void> {
    /// [`Self::fill`] for an address, which is null if `make` fails.
    #[inline(always)]
    pub fn fill_address(self, make: impl FnOnce() -> Result<usize>) -> Result<()> {
        self.offer(std::ptr::null_mut());
        // Not through `fill`, whose second closure kept a pool's allocation from being inlined.
        self.require()?;
        self.offer(make()? as *mut c_void);
        Ok(())
    }

    /// [`Self::fill`] for a handle.
    pub fn fill_handle<H: Into<u64>>(self, make: impl FnOnce() -> Result<H>) -> Result<()> {
        self.fill(|| Ok(make()?.into() as *mut c_void))
    }
}

/// A value, or an array, that the caller passes by address.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    /// A pointer from inside a structure.
    ///
    /// # Safety
    /// A C caller gave it, with the same promise.
    pub unsafe fn new(pointer: *const T) -> Self {
        Self(pointer)
    }

    /// The value. `what` names the argument for the error if it is null.
    #[inline(always)]
    pub fn get(&self, what: &str) -> Result<T> {
        ensure!(!self.0.is_null(), InvalidValue, "the pointer to {what} is null");
        // SAFETY: the C caller's promise.
        Ok(unsafe { self.0.read_unaligned() })
    }

    /// The array's elements. It may be null if there are none.
    ///
    /// # Safety
    /// `count` is what the caller says that the array holds.
    pub unsafe fn list(&self, count: usize, what: &str) -> Result<impl Iterator<Item = T> + use<T>> {
        ensure!(count == 0 || !self.0.is_null(), InvalidValue, "the pointer to {what} is null");
        let start = self.0;
        // SAFETY: the caller's promise.
        Ok((0..count).map(move |index| unsafe { start.add(index).read_unaligned() }))
    }

    /// The same value, where another argument says that it has another type.
    ///
    /// # Safety
    /// HIP's documentation gives it the type `U` in this call.
    pub unsafe fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }
}

/// A string argument. `what` names it for the error if it is null.
///
/// # Safety
/// `start` is null, or a C string that outlives the result.
pub unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    ensure!(!start.is_null(), InvalidValue, "{what} is null");
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(start) })
}

/// The runtime's handle for what C holds.
#[inline(always)]
pub fn handle<H: From<u64>>(handle: *mut c_void) -> H {
    H::from(handle as u64)
}

/// Refuses flags that a call does not know.
#[inline]
pub fn check_flags(flags: impl Into<u64>, known: u32) -> Result<()> {
    let flags = flags.into();
    ensure!(
        flags & !u64::from(known) == 0,
        InvalidValue,
        "the flags {flags:#x} are not valid; this call knows only {known:#x}"
    );
    Ok(())
}
