//! Cooperative launches, on one device and on several.

use std::ffi::{c_int, c_uint, c_void};

use hipshare_runtime::backend::Shape;
use hipshare_runtime::{Code, Error, TeamGrid};

use crate::call::Result;
use crate::functions::by_handle;
use crate::launch::Configuration;
use crate::launch_forms::check_devices;
use crate::pointers::In;
use crate::process::{CODE, runtime};
use crate::thread;
use crate::types::*;

type Stub = *const c_void;
type Pointers = *const *const c_void;

fn find(configuration: Configuration, stub: Stub, arguments: Pointers) -> Result<TeamGrid> {
    let (runtime, stream) = thread::stream(configuration.stream)?;
    let kernel = CODE.kernel(runtime.kernels, stub as usize, stream.device())?;
    Ok(TeamGrid { stream, kernel, shape: Shape { cooperative: true, ..configuration.shape() }, arguments })
}

/// # Safety
/// The arguments are the kernel's.
unsafe fn launch(TeamGrid { stream, kernel, shape, arguments }: TeamGrid) -> Result<()> {
    // SAFETY: the caller's promise; what the kernel does is the C program's business.
    unsafe { runtime()?.kernels.launch(stream, &kernel, shape, arguments) }
}

/// Launches a grid for each element of a list.
///
/// # Safety
/// The list is null or has `count` elements, each with its kernel's arguments.
unsafe fn launch_team<T: Copy>(
    list: In<T>,
    count: i64,
    flags: c_uint,
    describe: impl Fn(T) -> (Configuration, Stub, Pointers),
) -> Result<()> {
    let count = check_devices(count, flags)?;
    let grid = |(configuration, stub, arguments): (Configuration, _, _)| {
        ensure!(
            !configuration.stream.is_null(),
            InvalidHandle,
            "each launch needs a stream, not the null one"
        );
        find(configuration, stub, arguments).map_err(as_bad_stream)
    };
    let unjoined = [hipCooperativeLaunchMultiDeviceNoPreSync, hipCooperativeLaunchMultiDeviceNoPostSync];
    // SAFETY: the caller's promise.
    unsafe {
        let grids = list.list(count, "the launches")?.map(describe).map(grid).collect::<Result<Vec<_>>>()?;
        runtime()?.kernels.launch_team(&grids, unjoined.map(|flag| flags & flag == 0))
    }
}

fn as_bad_stream(error: Error) -> Error {
    error.recode(Code::ContextIsDestroyed, Code::InvalidValue)
}

entry! {
    "hip_4.2" unsafe fn hipLaunchCooperativeKernel(
        stub: Stub, grid: dim3, block: dim3, arguments: Pointers, shared: c_uint, stream: hipStream_t,
    ) and "hip_5.2" hipLaunchCooperativeKernel_spt {
        let found = find(Configuration { grid, block, shared: shared as usize, stream }, stub, arguments)?;
        let most = found.kernel.info().max_dynamic_shared;
        ensure!(
            shared as usize <= most,
            CooperativeLaunchTooLarge,
            "this kernel may have {most} bytes of dynamic shared memory, not {shared}; ask for less"
        );
        // SAFETY: HIP's callers pass the kernel's arguments.
        unsafe { launch(found) }
    }

    "hip_5.5" unsafe fn hipModuleLaunchCooperativeKernel(
        function: hipFunction_t, x: u32, y: u32, z: u32, bx: u32, by: u32, bz: u32, shared: c_uint,
        stream: hipStream_t, arguments: Pointers,
    ) {
        let (grid, block) = (dim3 { x, y, z }, dim3 { x: bx, y: by, z: bz });
        let found = find(Configuration { grid, block, shared: shared as usize, stream }, function, arguments);
        // SAFETY: HIP's callers pass the kernel's arguments.
        let launched = unsafe { launch(found.map_err(by_handle).map_err(as_bad_stream)?) };
        launched.map_err(|error| error.recode(Code::InvalidConfiguration, Code::InvalidValue))
    }

    "hip_4.2" unsafe fn hipLaunchCooperativeKernelMultiDevice(
        launches: In<hipLaunchParams>, count: c_int, flags: c_uint,
    ) {
        let describe = |one: hipLaunchParams| {
            let hipLaunchParams { gridDim: grid, blockDim: block, sharedMem: shared, stream, .. } = one;
            (Configuration { grid, block, shared, stream }, one.func as Stub, one.args as Pointers)
        };
        // SAFETY: HIP's callers count their launches, and pass each kernel's arguments.
        unsafe { launch_team(launches, count.into(), flags, describe) }
    }

    "hip_5.5" unsafe fn hipModuleLaunchCooperativeKernelMultiDevice(
        launches: In<hipFunctionLaunchParams>, count: c_uint, flags: c_uint,
    ) {
        let describe = |one: hipFunctionLaunchParams| {
            let configuration = Configuration {
                grid: dim3 { x: one.gridDimX, y: one.gridDimY, z: one.gridDimZ },
                block: dim3 { x: one.blockDimX, y: one.blockDimY, z: one.blockDimZ },
                shared: one.sharedMemBytes as usize,
                stream: one.hStream,
            };
            (configuration, one.function as Stub, one.kernelParams as Pointers)
        };
        // SAFETY: HIP's callers count their launches, and pass each kernel's arguments.
        unsafe { launch_team(launches, count.into(), flags, describe) }.map_err(by_handle)
    }
}
