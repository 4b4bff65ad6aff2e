//! HIP's other ways to launch a kernel: with events, with attributes, by handle and in steps.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_void};

use hipshare_runtime::Code;
use hipshare_runtime::backend::Shape;

use crate::call::Result;
use crate::functions::by_handle;
use crate::launch::Configuration;
use crate::pointers::{In, check_flags, handle};
use crate::process::{CODE, runtime};
use crate::thread;
use crate::types::*;

type Stub = *const c_void;
type Pointers = *const *const c_void;

/// The keys in a launch's `extra` list.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;
const END: usize = 3;
/// How many bytes `hipSetupArgument` takes for one launch.
const MOST_ARGUMENT_BYTES: usize = 64 << 10;

thread_local! {
    /// What `hipSetupArgument` has been given since the last launch.
    static PACKED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What only some ways to launch have.
#[derive(Clone, Copy, Default)]
struct Extras {
    /// Each that is not null is recorded, on its side of the kernel.
    events: [hipEvent_t; 2],
    cooperative: bool,
}

/// How a launch is given its arguments.
#[derive(Clone, Copy)]
pub enum Arguments {
    /// A pointer to each.
    Listed(Pointers),
    /// This many bytes, laid out like a structure.
    Packed(*const c_void, usize),
}

impl Arguments {
    /// # Safety
    /// `extra` is null, or a list of keys and values that ends as HIP says.
    pub unsafe fn either(listed: Pointers, extra: Pointers) -> Result<Self> {
        if extra.is_null() {
            return Ok(Self::Listed(listed));
        }
        ensure!(listed.is_null(), InvalidValue, "the arguments are given twice; pass kernelParams or extra");
        let (mut buffer, mut size) = (std::ptr::null(), 0);
        // SAFETY: the caller's promise; each key but the last has a value.
        let at = |index| unsafe { *extra.add(index) };
        for index in [0, 2, 4] {
            match at(index) as usize {
                END | 0 => return Ok(Self::Packed(buffer, if buffer.is_null() { 0 } else { size })),
                BUFFER_POINTER if index < 4 => buffer = at(index + 1),
                BUFFER_SIZE if index < 4 => {
                    // SAFETY: the value of this key points to a size.
                    size = unsafe { at(index + 1).cast::<usize>().as_ref() }.map_or(0, |size| *size)
                }
                _ => break,
            }
        }
        bail!(InvalidValue, "`extra` must give a buffer and its size, and then HIP_LAUNCH_PARAM_END")
    }
}

/// # Safety
/// `arguments` are the kernel's.
unsafe fn launch(
    configuration: Configuration,
    stub: Stub,
    arguments: Arguments,
    Extras { events, cooperative }: Extras,
) -> Result<()> {
    let (runtime, stream) = thread::stream(configuration.stream)?;
    let kernel = CODE.kernel(runtime.kernels, stub as usize, stream.device())?;
    let unpacked;
    let arguments = match arguments {
        Arguments::Listed(pointers) => pointers,
        Arguments::Packed(buffer, size) => {
            unpacked = hipshare_runtime::unpack_arguments(&*kernel, buffer, size)?;
            unpacked.as_ptr()
        }
    };
    let events = events.map(|event| (!event.is_null()).then(|| handle(event)));
    let shape = Shape { cooperative, ..configuration.shape() };
    // SAFETY: the caller's promise; what the kernel does is the C program's business.
    unsafe { runtime.kernels.launch_between(events, stream, &kernel, shape, arguments) }
}

/// [`launch`], with the codes of the calls that take a `hipFunction_t`.
///
/// # Safety
/// The lists are as HIP says.
unsafe fn launch_function(
    configuration: Configuration,
    function: hipFunction_t,
    [listed, extra]: [Pointers; 2],
    extras: Extras,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let launched = unsafe { launch(configuration, function, Arguments::either(listed, extra)?, extras) };
    launched.map_err(|error| by_handle(error).recode(Code::InvalidConfiguration, Code::InvalidValue))
}

/// The grid and the block of a launch whose size is given in threads. A block is cut down to the launch, once it has
/// been checked.
fn in_blocks(stream: hipStream_t, threads: [u32; 3], block: [u32; 3]) -> Result<[dim3; 2]> {
    let (runtime, stream) = thread::stream(stream)?;
    let checked = runtime.kernels.check_block(stream.device(), block);
    checked.map_err(|error| error.recode(Code::InvalidConfiguration, Code::InvalidValue))?;
    let block: [u32; 3] = std::array::from_fn(|axis| block[axis].min(threads[axis]));
    ensure!(!block.contains(&0), InvalidValue, "{threads:?} threads in blocks of {block:?} are no launch");
    ensure!(
        (0..3).all(|axis| threads[axis].is_multiple_of(block[axis])),
        NotSupported,
        "{threads:?} threads are not whole blocks of {block:?}; round them up, and guard the kernel"
    );
    Ok([std::array::from_fn(|axis| threads[axis] / block[axis]), block].map(|[x, y, z]| dim3 { x, y, z }))
}

/// Reads the one attribute that is more than a hint.
///
/// # Safety
/// `attributes` is null, or has `count` elements.
unsafe fn read_attributes(attributes: *const hipLaunchAttribute, count: c_uint) -> Result<Extras> {
    ensure!(count == 0 || !attributes.is_null(), InvalidValue, "the pointer to the attributes is null");
    let mut extras = Extras::default();
    for index in 0..count as usize {
        // SAFETY: the caller's promise, and the identifier says which member holds the value.
        let (id, cooperative) =
            unsafe { ((*attributes.add(index)).id, || (*attributes.add(index)).value.cooperative) };
        match id {
            hipLaunchAttributeCooperative => extras.cooperative = cooperative() != 0,
            hipLaunchAttributeAccessPolicyWindow
            | hipLaunchAttributeSynchronizationPolicy
            | hipLaunchAttributePriority..=hipLaunchAttributeMemSyncDomain => {}
            _ => bail!(InvalidValue, "{id} is no hipLaunchAttributeID"),
        }
    }
    Ok(extras)
}

/// Checks the flags of a launch on several devices, and how many those are.
pub fn check_devices(count: i64, flags: c_uint) -> Result<usize> {
    let most = runtime()?.devices.count();
    check_flags(flags, hipCooperativeLaunchMultiDeviceNoPreSync | hipCooperativeLaunchMultiDeviceNoPostSync)?;
    ensure!(
        (1..=most as i64).contains(&count),
        InvalidValue,
        "there must be 1 to {most} launches, not {count}"
    );
    Ok(count as usize)
}

fn with_packed<T>(action: impl FnOnce(&mut Vec<u8>) -> T) -> Result<T> {
    let exiting = |_| error!(MissingConfiguration, "this thread is exiting; launch with hipLaunchKernel");
    PACKED.try_with(|packed| action(&mut packed.borrow_mut())).map_err(exiting)
}

/// AMD's launches that count threads, each under its C name and its older C++ one.
macro_rules! launches_in_threads {
    ($($name:ident $(($flags:ident))?)*) => {
        entry! {$(
            "hip_4.2" unsafe fn $name(
                function: hipFunction_t, tx: u32, ty: u32, tz: u32, bx: u32, by: u32, bz: u32, shared: usize,
                stream: hipStream_t, listed: Pointers, extra: Pointers, start: hipEvent_t, stop: hipEvent_t,
                $($flags: u32)?
            ) {
                $(check_flags($flags, hipExtAnyOrderLaunch)?;)?
                let [grid, block] = in_blocks(stream, [tx, ty, tz], [bx, by, bz])?;
                let configuration = Configuration { grid, block, shared, stream };
                let extras = Extras { events: [start, stop], cooperative: false };
                // SAFETY: HIP's callers pass the kernel's arguments.
                unsafe { launch_function(configuration, function, [listed, extra], extras) }
            }
        )*}
    };
}

launches_in_threads! {
    hipExtModuleLaunchKernel(flags)
    _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j(flags)
    hipHccModuleLaunchKernel
    _Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_
}

entry! {
    "hip_4.2" unsafe fn hipExtLaunchKernel(
        stub: Stub, grid: dim3, block: dim3, arguments: Pointers, shared: usize, stream: hipStream_t,
        start: hipEvent_t, stop: hipEvent_t, flags: c_int,
    ) {
        check_flags(flags as c_uint, hipExtAnyOrderLaunch)?;
        let configuration = Configuration { grid, block, shared, stream };
        let extras = Extras { events: [start, stop], cooperative: false };
        // SAFETY: HIP's callers pass the kernel's arguments.
        unsafe { launch(configuration, stub, Arguments::Listed(arguments), extras) }
    }

    "hip_6.5" unsafe fn hipLaunchKernelExC(config: In<hipLaunchConfig_t>, stub: Stub, arguments: Pointers) {
        let all = config.get("the configuration")?;
        let hipLaunchConfig_t { gridDim: grid, blockDim: block, dynamicSmemBytes: shared, stream, .. } = all;
        // SAFETY: HIP's callers count their attributes, and pass the kernel's arguments.
        unsafe {
            let extras = read_attributes(all.attrs, all.numAttrs)?;
            launch(Configuration { grid, block, shared, stream }, stub, Arguments::Listed(arguments), extras)
        }
    }

    "hip_4.2" unsafe fn hipModuleLaunchKernel(
        function: hipFunction_t, x: u32, y: u32, z: u32, bx: u32, by: u32, bz: u32, shared: c_uint,
        stream: hipStream_t, listed: Pointers, extra: Pointers,
    ) {
        let (grid, block) = (dim3 { x, y, z }, dim3 { x: bx, y: by, z: bz });
        let configuration = Configuration { grid, block, shared: shared as usize, stream };
        // SAFETY: HIP's callers pass the kernel's arguments.
        unsafe { launch_function(configuration, function, [listed, extra], Extras::default()) }
    }

    "hip_6.5" unsafe fn hipDrvLaunchKernelEx(
        config: In<HIP_LAUNCH_CONFIG>, function: hipFunction_t, listed: Pointers, extra: Pointers,
    ) {
        let all = config.get("the configuration")?;
        let configuration = Configuration {
            grid: dim3 { x: all.gridDimX, y: all.gridDimY, z: all.gridDimZ },
            block: dim3 { x: all.blockDimX, y: all.blockDimY, z: all.blockDimZ },
            shared: all.sharedMemBytes as usize,
            stream: all.hStream,
        };
        // SAFETY: HIP's callers count their attributes, and pass the kernel's arguments.
        unsafe { launch_function(configuration, function, [listed, extra], read_attributes(all.attrs, all.numAttrs)?) }
    }

    "hip_4.2" unsafe fn hipExtLaunchMultiKernelMultiDevice(
        launches: In<hipLaunchParams>, count: c_int, flags: c_uint,
    ) {
        let (runtime, count) = (runtime()?, check_devices(count.into(), flags)?);
        // SAFETY: the caller gives the array's length.
        let launches: Vec<_> = unsafe { launches.list(count, "the launches")? }.collect();
        let streams =
            launches.iter().map(|one| Ok(thread::stream(one.stream)?.1)).collect::<Result<Vec<_>>>()?;
        let join_unless = |flag| if flags & flag == 0 { runtime.streams.join(&streams) } else { Ok(()) };
        join_unless(hipCooperativeLaunchMultiDeviceNoPreSync)?;
        for one in launches {
            let hipLaunchParams { gridDim: grid, blockDim: block, sharedMem: shared, stream, .. } = one;
            // SAFETY: HIP's callers pass each kernel's arguments.
            unsafe { Configuration { grid, block, shared, stream }.launch(one.func, one.args.cast())? };
        }
        join_unless(hipCooperativeLaunchMultiDeviceNoPostSync)
    }

    "hip_4.2" fn hipConfigureCall(grid: dim3, block: dim3, shared: usize, stream: hipStream_t) {
        with_packed(Vec::clear).map(|()| Configuration { grid, block, shared, stream }.push())
    }

    "hip_4.2" unsafe fn hipSetupArgument(value: In<u8>, size: usize, offset: usize) {
        let end = offset.saturating_add(size);
        ensure!(
            end <= MOST_ARGUMENT_BYTES,
            InvalidValue,
            "a kernel's arguments end by byte {MOST_ARGUMENT_BYTES}, not {end}"
        );
        // SAFETY: the caller gives the value's size.
        let bytes = unsafe { value.list(size, "the argument")? };
        with_packed(|packed| {
            packed.resize(packed.len().max(end), 0);
            packed.splice(offset..end, bytes);
        })
    }

    "hip_4.2" unsafe fn hipLaunchByPtr(stub: Stub) {
        let packed = with_packed(std::mem::take)?;
        let arguments = Arguments::Packed(packed.as_ptr().cast(), packed.len());
        // SAFETY: HIP's callers have set up the kernel's arguments.
        unsafe { launch(Configuration::pop()?, stub, arguments, Extras::default()) }
    }
}
