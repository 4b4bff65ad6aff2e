//! `hipshare cc --genco`. This process, which has no C library of ours, loads what is made for the cpu back end.

use std::ffi::CStr;
use std::sync::Arc;

use hipshare_backend::{Backend, Command, Module, Shape};
use hipshare_code::{Content, Object};

use crate::sandbox::{Expect, Sandbox, Toolchain, with_each_toolchain};

const CALLER: &str = r#"
extern __device__ int step;
__device__ int twice(int);
extern "C" __global__ void call(int* out) { out[threadIdx.x] = twice(threadIdx.x) + step; }
"#;
const CALLEE: &str = "__device__ int step = 3;\n__device__ int twice(int value) { return 2 * value; }";
const CALLEE_IN_LLVM: &str = r#"
target triple = "amdgcn-amd-amdhsa"
@step = addrspace(1) externally_initialized global i32 3
define hidden i32 @_Z5twicei(i32 %value) {
  call void @llvm.amdgcn.s.barrier()
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %sum = add i32 %value, %thread
  ret i32 %sum
}
declare i32 @llvm.amdgcn.workitem.id.x()
declare void @llvm.amdgcn.s.barrier()
"#;

struct Loaded(Arc<dyn Module>, Box<dyn Backend>);

impl Loaded {
    /// None for the GPUs' back ends, whose loaders have their own tests.
    fn new(sandbox: &Sandbox, file: &str) -> Option<Self> {
        let Object { content, code } = Object::read_file(&sandbox.path(file)).unwrap();
        assert!(content.is_linked() && content.backend() == sandbox.toolchain.backend);
        let backend = hipshare_backend::open_host().unwrap();
        // SAFETY: our compiler has just made it.
        (content == Content::Host).then(|| Self(unsafe { backend.load_object(code) }.unwrap(), backend))
    }

    /// What a block of so many threads leaves in as many zeros.
    fn run(&self, name: &CStr, threads: u32) -> Vec<i32> {
        let (kernel, queue) = (&self.0.kernel(0, name).unwrap(), self.1.create_queue(0, 0).unwrap());
        let shape = Shape { grid: [1; 3], block: [threads, 1, 1], dynamic_shared: 256, cooperative: false };
        let mut words = vec![0; threads as usize];
        let address = words.as_mut_ptr();
        let arguments = [(&raw const address).cast()];
        // SAFETY: each kernel takes a pointer to a word for each thread, and ends before the words go.
        unsafe {
            queue.submit(Command::Launch { kernel, shape, arguments: arguments.as_ptr(), member: None })
        }
        .unwrap();
        queue.synchronize().unwrap();
        words
    }
}

#[test]
fn a_code_object_has_all_the_device_code_and_none_of_the_hosts() {
    with_each_toolchain(|sandbox| {
        sandbox.write("all.hip", include_str!("genco.hip"));
        let flags = if sandbox.toolchain == Toolchain::PORTABLE_CLANG { "-O0 -g" } else { "-ffast-math" };
        sandbox
            .hipshare(&format!("cc --genco {flags} -fsanitize=address -MMD -MF all.d all.hip -lm"))
            .succeeds();
        let file = "all.hip-hip-amdgcn-amd-amdhsa.hipfb";
        assert!(sandbox.read("all.d").starts_with(&format!("{file}:")));
        let Some((first, second)) = Loaded::new(sandbox, file).zip(Loaded::new(sandbox, file)) else {
            return;
        };

        let names = [c"_Z7reversePi", c"_ZN2ns3addIiLi3EEEvPT_", c"_ZN2ns3addIiLi4EEEvPT_", c"count"];
        assert_eq!(first.0.kernel_names(0).unwrap(), names);
        for (name, size) in [(c"counter", 4), (c"steps", 12), (c"managed", 8), (c"_ZN2ns5innerE", 10)] {
            let variable = first.0.variable(0, name).unwrap();
            assert_eq!((variable.size, variable.is_managed), (size, name == c"managed"));
        }
        assert!(first.0.variable(0, c"noisy").is_err() && first.0.kernel(0, c"main").is_err());
        assert_eq!([&first, &first, &second].map(|it| it.run(c"count", 1)[0]), [7107, 7209, 7107]);
        assert_eq!(first.run(names[2], 1), [4]);
        assert_eq!(first.run(names[0], 64), Vec::from_iter((1100..1164).rev()));
        assert!((std::hint::black_box(f32::MIN_POSITIVE) / 2.0).is_subnormal());
    });
}

#[test]
fn device_code_is_linked_and_what_cannot_work_is_named() {
    with_each_toolchain(|sandbox| {
        sandbox.write("caller.hip", format!("#include <hip/hip_runtime.h>{CALLER}"));
        sandbox.write("callee.hip", CALLEE);
        sandbox.hipshare("cc --offload-device-only -fgpu-rdc -c caller.hip -o caller.o").succeeds();
        let link = |inputs: &str| sandbox.hipshare(&format!("cc --genco -fgpu-rdc -v {inputs} -o all.co"));
        let check = |inputs: &str| {
            assert!(!link(inputs).succeeds().contains("one thread at a time"));
            if let Some(loaded) = Loaded::new(sandbox, "all.co") {
                assert_eq!(loaded.run(c"call", 3), [3, 5, 7]);
            }
        };
        check("caller.o callee.hip");
        link("caller.o").fails_with("twice");
        link("caller.o caller.o").fails_with("call");
        sandbox.hipshare("cc --genco -fgpu-rdc all.co").fails_with("linked already");
        sandbox.write("dynamic.hip", "__host__ __device__ int seed();\n__device__ int value = seed();");
        sandbox.hipshare("cc --genco dynamic.hip").fails_with("initializ");
        sandbox.hipshare("cc --genco caller.hip callee.hip -o all.co").fails_with("add -fgpu-rdc");

        if sandbox.toolchain == Toolchain::VECTOR {
            let write = |text: &str| {
                sandbox.write("ir.o", Object { content: Content::Bitcode, code: text.into() }.encode())
            };
            write(CALLEE_IN_LLVM);
            check("caller.o ir.o");
            write(&CALLEE_IN_LLVM.replace("amdgcn-amd-amdhsa", "nvptx64"));
            link("caller.o ir.o").fails_with("must be for amdgcn");
            write("define");
            link("caller.o ir.o").fails_with("cannot read an input");
        }
    });
}

#[test]
fn a_library_that_the_system_cannot_open_gives_the_cause() {
    // SAFETY: it is refused.
    let loaded = unsafe { hipshare_backend::open_host().unwrap().load_object(vec![1; 4096]) };
    let message = loaded.err().unwrap().to_string();
    assert!(message.ends_with("code object: invalid ELF header"), "{message}");
}
