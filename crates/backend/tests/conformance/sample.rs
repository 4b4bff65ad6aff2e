//! One kernel, written by hand for each back end so that the tests need none of our compilers:
//! `add(int value, int* words)` adds `value` to each thread's word, and traps if it is negative.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use hipshare_backend::{Address, Arguments, Command, Kernel, Kind, Module, Queue, Shape, Work};

use crate::rig::Rig;
use crate::rocm;

const PTX: &CStr = c"
.version 7.0
.target sm_60
.address_size 64
.visible .global .align 4 .u32 answer = 42;
.visible .entry add(.param .s32 value, .param .u64 words) {
    .reg .pred negative;
    .reg .b32 amount, block, size, thread, word;
    .reg .b64 at;
    ld.param.s32 amount, [value];
    ld.param.u64 at, [words];
    setp.lt.s32 negative, amount, 0;
    @negative trap;
    mov.u32 block, %ctaid.x;
    mov.u32 size, %ntid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 thread, block, size, thread;
    mad.wide.u32 at, thread, 4, at;
    ld.u32 word, [at];
    add.u32 word, word, amount;
    st.u32 [at], word;
    ret;
}";

/// nvcc's wrapper. The driver takes PTX in place of a fat binary.
#[repr(C)]
struct Wrapper(u32, u32, *const c_char, usize);
const WRAPPER: &Wrapper = &Wrapper(0x4662_43b1, 1, PTX.as_ptr(), 0);

const HIP: &CStr = c"
__device__ unsigned answer = 42;
extern \"C\" __global__ void add(int value, int* words) {
    if (value < 0) __builtin_trap();
    words[blockIdx.x * blockDim.x + threadIdx.x] += value;
}";

/// With AMD's own hiprtc, for the first GPU.
fn compile_for_amd() -> Vec<u8> {
    let (mut program, mut size) = (0usize, 0usize);
    let call = |name, arguments: [usize; 2]| {
        // SAFETY: each call gets its arguments.
        assert_eq!(unsafe { rocm::call("libhiprtc", name, arguments) }, 0, "{name}")
    };
    call("hiprtcCreateProgram", [&raw mut program as usize, HIP.as_ptr() as usize]);
    call("hiprtcCompileProgram", [program, 0]);
    call("hiprtcGetCodeSize", [program, &raw mut size as usize]);
    let mut code = vec![0; size];
    call("hiprtcGetCode", [program, code.as_mut_ptr() as usize]);
    code
}

/// The layouts of `hip/detail/cpu/abi.h`.
#[repr(C)]
struct Descriptor {
    version: u32,
    max_threads: u32,
    stub: usize,
    name: *const c_char,
    parameters: &'static [[usize; 2]; 2],
    parameter_count: usize,
    locate: unsafe extern "C" fn(*mut [*mut c_void; 6]),
    thread: unsafe extern "C" fn(*const *const c_void),
    row: usize,
}

#[repr(C)]
struct Request(u32, u32, *const c_char);
const TRAP: u32 = 8;

#[repr(C)]
#[derive(Default)]
struct Link(Option<unsafe extern "C" fn(usize, *mut Request)>, usize, u32);

#[derive(Default)]
struct BuiltIns {
    /// The thread's index, the block's, the block's size, the grid's, and the warp size.
    numbers: [[u32; 3]; 5],
    link: Link,
}

thread_local!(static BUILT_INS: UnsafeCell<BuiltIns> = UnsafeCell::default());

unsafe extern "C" fn locate(places: *mut [*mut c_void; 6]) {
    let all = BUILT_INS.with(UnsafeCell::get);
    // SAFETY: the variables live as long as this thread, and the caller has room for their places.
    unsafe {
        places.write(std::array::from_fn(|index| match index {
            5 => (&raw mut (*all).link).cast(),
            _ => (&raw mut (*all).numbers[index]).cast(),
        }));
    }
}

unsafe extern "C" fn thread(arguments: *const *const c_void) {
    // SAFETY: the arguments are the declared ones, and the tests give each thread a word.
    unsafe {
        let BuiltIns { numbers: [thread, block, size, ..], link } = BUILT_INS.with(UnsafeCell::get).read();
        let (value, words) = (*(*arguments).cast::<i32>(), *(*arguments.add(1)).cast::<*mut i32>());
        if value < 0 {
            return link.0.unwrap()(link.1, &mut Request(TRAP, 1, c"sample".as_ptr()));
        }
        *words.add((block[0] * size[0] + thread[0]) as usize) += value;
    }
}

const DESCRIPTOR: &Descriptor = &Descriptor {
    version: 1,
    max_threads: 0,
    stub: 1,
    name: c"add".as_ptr(),
    parameters: &[[4, 4], [8, 8]],
    parameter_count: 2,
    locate,
    thread,
    row: 0,
};

pub fn module(rig: &Rig) -> Arc<dyn Module> {
    let image = match rig.backend.kind() {
        Kind::Cpu => ptr::from_ref(DESCRIPTOR).cast(),
        Kind::Cuda => ptr::from_ref(WRAPPER).cast(),
        Kind::Amd => {
            static CODE: OnceLock<Vec<u8>> = OnceLock::new();
            // SAFETY: AMD's compiler made it.
            return unsafe { rig.backend.load_object(CODE.get_or_init(compile_for_amd).clone()) }.unwrap();
        }
    };
    // SAFETY: both images are static.
    unsafe { rig.backend.load(image) }.unwrap()
}

/// Runs with one thread for each of [`Self::WORDS`] words.
pub struct Add(pub Arc<dyn Kernel>);

impl Add {
    pub const WORDS: usize = 5 * 64;
    const SHAPE: Shape = Shape { grid: [5, 1, 1], block: [64, 1, 1], dynamic_shared: 0, cooperative: false };

    pub fn new(rig: &Rig) -> Self {
        Self(module(rig).kernel(0, c"add").unwrap())
    }

    pub fn launch(&self, queue: &dyn Queue, value: i32, words: Address) {
        let arguments = [(&raw const value).cast(), (&raw const words).cast()];
        // SAFETY: the arguments are the declared ones, and the tests keep the words alive.
        unsafe {
            queue.submit(Command::Launch {
                member: None,
                kernel: &self.0,
                shape: Self::SHAPE,
                arguments: arguments.as_ptr(),
            })
        }
        .unwrap();
    }

    pub fn work(&self, value: i32, words: Address) -> Work {
        let values = [(&raw const value).cast(), (&raw const words).cast()];
        // SAFETY: the arguments are the declared ones.
        let arguments = Arc::new(unsafe { Arguments::copy(self.0.parameters(), values.as_ptr()) });
        Work::Kernel { kernel: self.0.clone(), shape: Self::SHAPE, arguments }
    }
}
