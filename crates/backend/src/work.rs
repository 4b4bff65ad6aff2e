//! The work that a queue runs: kernels, copies, fills and host functions.

use std::any::Any;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;

use crate::{Address, Result};

/// Loaded device code.
pub trait Module: Send + Sync {
    /// The kernel with this linker name. A cpu module has one kernel, whatever the name.
    fn kernel(&self, device: usize, name: &CStr) -> Result<Arc<dyn Kernel>>;
    /// The variable with this linker name.
    fn variable(&self, device: usize, name: &CStr) -> Result<Variable>;
    /// The linker names of a code object's kernels.
    fn kernel_names(&self, device: usize) -> Result<Vec<CString>>;
    /// Says that the managed variable with this linker name is the program's own memory, which its host code uses
    /// in place. Only code for an AMD GPU leaves that open, and it is said before any kernel is asked for.
    ///
    /// # Safety
    /// The memory outlives the module.
    unsafe fn place_variable(&self, _name: &CStr, _address: Address, _size: usize) -> Result<()> {
        Ok(())
    }
}

/// A `__device__`, `__constant__` or `__managed__` variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    pub address: Address,
    pub size: usize,
    pub is_managed: bool,
}

/// A kernel, ready to run on one device. It keeps its module loaded.
pub trait Kernel: Any + Send + Sync {
    /// Its parameters, in order.
    fn parameters(&self) -> &[Parameter];
    /// False if a parameter's alignment may be more than it says, where that is over 16.
    fn knows_alignments(&self) -> bool {
        true
    }
    /// What it needs of the device. Makes no driver call.
    fn info(&self) -> KernelInfo;
    /// Sets [`KernelInfo::max_dynamic_shared`].
    fn allow_dynamic_shared(&self, bytes: usize) -> Result<()>;
    /// How many blocks of this shape one multiprocessor runs at once.
    fn occupancy(&self, threads: u32, dynamic_shared: usize) -> Result<u32>;
    /// Says that the code which it was loaded from is about to go. If it runs from there, this waits for its
    /// queued launches, and graphs that have it fail from then on.
    fn retire(&self);
}

/// The size and alignment of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub size: usize,
    pub alignment: usize,
}

/// What a kernel needs of a device. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelInfo {
    pub max_threads_per_block: u32,
    pub registers: u32,
    pub static_shared: usize,
    pub max_dynamic_shared: usize,
    pub constant: usize,
    pub local: usize,
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    /// Whether all its blocks run at once, and so can wait for each other.
    pub cooperative: bool,
}

impl Shape {
    /// How many it has, if it is within a device's limits.
    pub fn blocks(&self) -> u64 {
        self.grid.into_iter().map(u64::from).product()
    }

    /// Those of all its blocks, if it is cooperative.
    pub(crate) fn threads(&self) -> u64 {
        self.blocks() * u64::from(self.block.iter().product::<u32>())
    }
}

/// A bitwise copy of a launch's arguments.
#[derive(Debug)]
pub struct Arguments {
    /// Never resized, so that `addresses` stay true.
    _bytes: Vec<u8>,
    addresses: Vec<Address>,
}

impl Arguments {
    /// Copies one value for each of `parameters`.
    ///
    /// # Safety
    /// `values` holds a pointer to a readable value for each parameter.
    pub unsafe fn copy(parameters: &[Parameter], values: *const *const c_void) -> Self {
        let room = parameters.iter().map(|parameter| parameter.size + parameter.alignment).sum();
        let mut bytes = Vec::<u8>::with_capacity(room);
        let mut next = bytes.as_mut_ptr() as Address;
        let place = |(index, parameter): (usize, &Parameter)| {
            let address = next.next_multiple_of(parameter.alignment);
            next = address + parameter.size;
            // SAFETY: the caller vouches for the source, and `room` allows for the padding.
            unsafe {
                (address as *mut u8).copy_from_nonoverlapping((*values.add(index)).cast(), parameter.size)
            };
            address
        };
        let addresses = parameters.iter().enumerate().map(place).collect();
        Self { _bytes: bytes, addresses }
    }

    /// A pointer to each value, as a launch takes them.
    pub fn as_ptr(&self) -> *const *const c_void {
        self.addresses.as_ptr().cast()
    }
}

/// Where one side of a copy lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Device or managed memory.
    Device,
    /// Host memory that is pinned or registered.
    Pinned,
    /// Any other host memory.
    Pageable,
}

/// One side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    pub address: Address,
    pub space: Space,
    /// Bytes from one row to the next: at least the width, if there are several.
    pub row_pitch: usize,
    /// Bytes from one slice to the next: a multiple of `row_pitch`, if there are several.
    pub slice_pitch: usize,
}

impl Side {
    /// Rows of `extent` that follow each other at `address` with no gap.
    pub(crate) fn packed(address: Address, space: Space, [width, rows, _]: [usize; 3]) -> Self {
        Self { address, space, row_pitch: width, slice_pitch: width * rows }
    }

    /// Whether the rows of `extent` follow each other here with no gap.
    pub(crate) fn is_packed(&self, [width, rows, slices]: [usize; 3]) -> bool {
        (rows == 1 || self.row_pitch == width) && (slices == 1 || self.slice_pitch == width * rows)
    }
}

/// A copy of a box of bytes. The sides may overlap; what arrives there is then unspecified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub to: Side,
    pub from: Side,
    /// Bytes in a row, rows in a slice, and slices; none is 0.
    pub extent: [usize; 3],
}

impl Transfer {
    /// The number of bytes that move.
    pub(crate) fn bytes(&self) -> usize {
        self.extent.iter().product()
    }

    /// Whether both sides are one run of bytes.
    pub(crate) fn is_linear(&self) -> bool {
        self.to.is_packed(self.extent) && self.from.is_packed(self.extent)
    }
}

/// Rows of one repeated value, in device, managed or pinned memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// A multiple of `element`, as is `row_pitch`.
    pub address: Address,
    pub value: u32,
    /// The value's size: 1, 2 or 4 bytes.
    pub element: usize,
    /// Elements in a row; not 0.
    pub count: usize,
    /// Not 0.
    pub rows: usize,
    pub row_pitch: usize,
}

/// Host code in a queue. It must not wait for that queue.
pub type HostFunction = Arc<dyn Fn() + Send + Sync>;

/// One piece of work that owns its arguments.
#[derive(Clone)]
pub enum Work {
    Kernel { kernel: Arc<dyn Kernel>, shape: Shape, arguments: Arc<Arguments> },
    Copy(Transfer),
    Fill(Fill),
    Host(HostFunction),
    Nothing,
}

/// A piece of work in a graph.
#[derive(Clone)]
pub struct Node {
    pub work: Work,
    /// The indices of the nodes that must finish first, each once.
    pub after: Vec<usize>,
}
