//! A back end that passes calls on, counts them and what they make, and fails or pauses one on request.
//!
//! A new method of a trait needs one line in its `forward!`.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use hipshare_os::Fd;
use hipshare_os::sync::Mutex;
use hipshare_runtime::backend::*;

/// In the message of the failure.
pub const INJECTED: &str = "injected failure";

/// What calls have made and not yet undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Live {
    pub blocks: isize,
    pub reservations: isize,
    pub mappings: isize,
    pub host_allocations: isize,
    pub registrations: isize,
    pub queues: isize,
    pub fences: isize,
}

type Counter = fn(&mut Live) -> &mut isize;

#[derive(Default)]
pub struct Notes {
    /// The name of each call that could have failed.
    pub calls: Vec<&'static str>,
    /// The place in `calls` of the one to fail, and how.
    pub failure: Option<(usize, ErrorKind)>,
    pub live: Live,
    /// The size of each block that has been created.
    pub block_sizes: Vec<usize>,
    /// Each change of a device's access, with the address of its range.
    pub grants: Vec<(Address, usize, Access)>,
    /// Whether mappings stay inaccessible, so that they cost no memory.
    pub hollow: bool,
}

pub type Spy = &'static Mutex<Notes>;

/// The start or the end of a call with this name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before(&'static str),
    After(&'static str),
}

type Watcher = Box<dyn FnMut(Moment)>;

thread_local!(static WATCHER: RefCell<Option<Watcher>> = const { RefCell::new(None) });

/// Runs `watcher` around each of this thread's calls that could fail.
pub fn watch_this_thread(watcher: impl FnMut(Moment) + 'static) {
    WATCHER.set(Some(Box::new(watcher)));
}

fn pass(moment: Moment) {
    WATCHER.with_borrow_mut(|watcher| {
        if let Some(watcher) = watcher {
            watcher(moment);
        }
    });
}

pub struct Spied<T: ?Sized> {
    inner: Box<T>,
    spy: Spy,
    counter: Option<Counter>,
}

pub fn backend(spy: Spy) -> Box<dyn Backend> {
    Box::new(Spied { inner: open(Kind::Cpu).unwrap(), spy, counter: None })
}

impl<T: ?Sized> Spied<T> {
    fn enter(&self, call: &'static str) -> Result<()> {
        pass(Moment::Before(call));
        let mut notes = self.spy.lock();
        notes.calls.push(call);
        match notes.failure {
            Some((place, kind)) if place + 1 == notes.calls.len() => Err(Error::new(kind, INJECTED)),
            _ => Ok(()),
        }
    }

    fn count(&self, counter: Counter, change: isize) {
        *counter(&mut self.spy.lock().live) += change;
    }

    fn adopt<U: ?Sized>(&self, inner: Box<U>, counter: Counter) -> Box<Spied<U>> {
        self.count(counter, 1);
        Box::new(Spied { inner, spy: self.spy, counter: Some(counter) })
    }
}

impl<T: ?Sized> Drop for Spied<T> {
    fn drop(&mut self) {
        self.counter.inspect(|&counter| self.count(counter, -1));
    }
}

fn real(fence: &dyn Fence) -> &dyn Fence {
    &*(fence as &dyn Any).downcast_ref::<Spied<dyn Fence>>().unwrap().inner
}

/// Implements methods from their signatures, less `&self`. After a fallible one, `adds COUNTER CHANGE`
/// keeps a count, `makes COUNTER` wraps the result, and `on real(FENCE)` unwraps an argument.
macro_rules! forward {
    () => {};
    (
        $(unsafe $(@$unsafe:tt)?)? fn $name:ident($($argument:ident: $type:ty),*) -> Result<$result:ty>
        $(, adds $counter:ident $change:literal)? $(, makes $made:ident)? $(, on real($fence:ident))?;
        $($rest:tt)*
    ) => {
        #[allow(unused_unsafe)]
        $(unsafe $($unsafe)?)? fn $name(&self, $($argument: $type),*) -> Result<$result> {
            self.enter(stringify!($name))?;
            $(let $fence = real($fence);)?
            // SAFETY: the contract is the same.
            let result = unsafe { self.inner.$name($($argument),*) };
            pass(Moment::After(stringify!($name)));
            $(result.as_ref().map_err(Clone::clone)?; self.count(|live| &mut live.$counter, $change);)?
            $(let result = result.map(|made| self.adopt(made, |live| &mut live.$made) as $result);)?
            result
        }
        forward!($($rest)*);
    };
    (fn $name:ident($($argument:ident: $type:ty),*) => $result:ty; $($rest:tt)*) => {
        fn $name(&self, $($argument: $type),*) -> $result {
            self.inner.$name($($argument),*)
        }
        forward!($($rest)*);
    };
}

impl Backend for Spied<dyn Backend> {
    forward! {
        fn kind() => Kind;
        fn devices() => &[DeviceInfo];
        fn afterlife() => Duration;
        fn locate(address: Address) => Option<Foreign>;
        fn memory_info(device: usize) -> Result<MemoryInfo>;
        fn can_access(device: usize, peer: usize) -> Result<bool>;
        fn link(device: usize, peer: usize) -> Result<Link>;
        fn limit(device: usize, limit: Limit) -> Result<usize>;
        fn set_limit(device: usize, limit: Limit, value: usize) -> Result<()>;
        fn synchronize(device: usize) -> Result<()>;
        fn import_block(file: BorrowedFd<'_>, exportable: bool) -> Result<Box<dyn Block>>, makes blocks;
        fn import_hidden_block(file: BorrowedFd<'_>, device: usize) -> Result<Box<dyn Block>>, makes blocks;
        fn reserve(size: usize, alignment: usize, hint: Address) -> Result<Address>, adds reservations 1;
        unsafe fn unreserve(address: Address, size: usize) -> Result<()>, adds reservations -1;
        unsafe fn unmap(address: Address, size: usize) -> Result<()>, adds mappings -1;
        fn allocate_host(device: usize, size: usize, kind: HostKind) -> Result<Address>, adds host_allocations 1;
        unsafe fn free_host(device: usize, at: Address, size: usize, kind: HostKind) -> Result<()>,
            adds host_allocations -1;
        unsafe fn register_host(device: usize, at: Address, size: usize) -> Result<Address>, adds registrations 1;
        unsafe fn unregister_host(device: usize, address: Address) -> Result<()>, adds registrations -1;
        fn export_range(address: Address, size: usize, over_pcie: bool) -> Result<Fd>;
        fn advise(device: usize, address: Address, size: usize, advice: Advice) -> Result<()>;
        fn default_queue(device: usize) -> Result<Box<dyn Queue>>, makes queues;
        fn create_queue(device: usize, priority: i32) -> Result<Box<dyn Queue>>, makes queues;
        fn create_fence(device: usize, timed: bool) -> Result<Box<dyn Fence>>, makes fences;
        unsafe fn compile(device: usize, nodes: &[Node]) -> Result<Arc<dyn Program>>;
        unsafe fn load(image: *const c_void) -> Result<Arc<dyn Module>>;
        unsafe fn load_object(code: Vec<u8>) -> Result<Arc<dyn Module>>;
    }

    fn create_block(&self, location: Location, size: usize, exportable: bool) -> Result<Box<dyn Block>> {
        self.enter("create_block")?;
        let block = self.inner.create_block(location, size, exportable)?;
        self.spy.lock().block_sizes.push(size);
        Ok(self.adopt(block, |live| &mut live.blocks))
    }

    unsafe fn set_access(
        &self,
        at: Address,
        size: usize,
        changes: &[(usize, Access)],
        host: Option<Access>,
        widest: Access,
    ) -> Result<()> {
        self.enter("set_access")?;
        self.spy.lock().grants.extend(changes.iter().map(|&(device, access)| (at, device, access)));
        let widest = if self.spy.lock().hollow { Access::None } else { widest };
        // SAFETY: the contract is the same.
        unsafe { self.inner.set_access(at, size, changes, host, widest) }
    }
}

impl Block for Spied<dyn Block> {
    forward! {
        fn location() => Location;
        fn size() => Option<usize>;
        fn export() -> Result<Arc<Fd>>;
        unsafe fn map(address: Address, size: usize) -> Result<()>, adds mappings 1;
    }
}

impl Queue for Spied<dyn Queue> {
    forward! {
        fn native() => usize;
        fn is_idle() -> Result<bool>;
        fn synchronize() -> Result<()>;
        fn take_fault() -> Result<()>;
    }

    unsafe fn submit(&self, command: Command<'_>) -> Result<()> {
        let (name, command) = match command {
            Command::Nothing => return Ok(()),
            Command::Signal(fence) => ("signal", Command::Signal(real(fence))),
            Command::Wait(fence) => ("wait", Command::Wait(real(fence))),
            Command::Copy(..) => ("copy", command),
            Command::Call(_) => ("call", command),
            _ => (command.name(), command),
        };
        self.enter(name)?;
        // SAFETY: the contract is the same.
        let result = unsafe { self.inner.submit(command) };
        pass(Moment::After(name));
        result
    }
}

impl Fence for Spied<dyn Fence> {
    forward! {
        fn is_done() -> Result<bool>;
        fn signal_device() -> Result<bool>;
        unsafe fn signal_native(native: usize) -> Result<()>;
        unsafe fn hold_back_native(native: usize) -> Result<()>;
        fn synchronize() -> Result<()>;
        fn since(earlier: &dyn Fence) -> Result<(Duration, bool)>, on real(earlier);
    }
}
