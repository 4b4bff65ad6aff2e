//! Kernels that the Rust crate compiles and loads, in processes that have no C library of ours.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use hipshare::ErrorKind::{Device as DeviceFault, Invalid, NotFound, Timeout, Unavailable};
use hipshare::{
    Backend, DType, Device, ErrorKind, Event, Launch, Module, Pool, Receiver, Sender, Source, Stream, Tensor,
    WhenFull,
};

use crate::sandbox::Expect;
use crate::support::{checkout, command_path};

const LONG: Duration = Duration::from_secs(60);
const ROLE: &str = "TEST_ROLE";

const SOURCE: &str = r#"
#include "step.h"
__constant__ int offset;
namespace counts { __device__ int launches; }
template <class Number>
__global__ void count(Number* out, Number first, bool descends) {
  out[threadIdx.x] = first + offset + (descends ? -STEP : STEP) * static_cast<int>(threadIdx.x);
  if (threadIdx.x == 0) counts::launches += 1;
}
extern "C" __global__ void twice(const int* in, int* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }
extern "C" __global__ void fail(int* out) { assert(*out == 0); }
"#;

/// This test again, in a role.
fn again(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env(ROLE, role);
    command
}

/// Runs `body` in a process of its own, which finds the command under test.
fn alone(body: impl FnOnce(Device) -> hipshare::Result<()>) {
    if env::var_os(ROLE).is_some() {
        return body(Device::new(0).unwrap()).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let places =
        ["HIPSHARE_CACHE_DIR", "XDG_DATA_HOME"].map(|variable| (variable, folder.path().join(variable)));
    again("main").env("HIPSHARE_COMMAND", command_path()).envs(places).succeeds();
}

fn source() -> Source {
    let source =
        Source::new("count.hip", SOURCE).header("step.h", "#define STEP (1 + EXTRA)").option("-DEXTRA=1");
    source.export("count<int>").export("counts::launches")
}

fn words(tensor: &Tensor) -> Vec<i32> {
    tensor.to_vec(LONG).unwrap().as_chunks().0.iter().map(|&word| i32::from_ne_bytes(word)).collect()
}

#[track_caller]
fn check_fails<T: std::fmt::Debug>(result: hipshare::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[test]
fn a_kernel_takes_its_place_among_the_work_on_tensors_that_processes_share() {
    #[expect(clippy::zombie_processes, reason = "an error ends this process too")]
    alone(|device| {
        let (module, pool) = (Module::compile(device, &source())?, Pool::new(device)?);
        let (stream, out) = (Stream::new(device)?, pool.zeros(DType::I32, &[4])?);
        if let Ok(channel) = env::var("TEST_CHANNEL") {
            let frame = Receiver::subscribe(&channel, LONG)?.receive(LONG)?.tensor;
            // SAFETY: both tensors have a word for each thread.
            unsafe {
                module.kernel("twice")?.launch(
                    &stream,
                    Launch::new([1], [4]),
                    &[(&frame).into(), (&out).into()],
                )?
            };
            assert_eq!(words(&out), [214, 210, 206, 202]);
            return Ok(());
        }
        let channel = format!("modules {}", std::process::id());
        let sender = Sender::create(&channel, 1, WhenFull::DropOldest)?;
        let mut receiver = again("receiver").env("TEST_CHANNEL", &channel).spawn().unwrap();
        sender.wait_for_subscribers(1, LONG)?;

        let count = module.kernel("count<int>")?;
        module.write_variable("offset", &100i32.to_ne_bytes(), LONG)?;
        let (open, gate) = mpsc::channel::<()>();
        stream.call(move || _ = gate.recv())?;
        // SAFETY: as above.
        unsafe { count.launch(&stream, Launch::new([1], [4]), &[(&out).into(), 7.into(), true.into()])? };
        check_fails(module.read_variable("counts::launches", Duration::ZERO), Timeout, "work");
        sender.send(&out, LONG)?;
        drop((module, count, out));
        // Long enough for a module that was unloaded too early to have gone.
        std::thread::sleep(Duration::from_millis(100));
        drop(open);
        assert!(receiver.wait().unwrap().success());
        Ok(())
    });
}

#[test]
fn mistakes_are_errors_with_their_cause() {
    alone(|device| {
        let bad = Source::new("bad.hip", "\n\n__global__ void bad() { undeclared(); }");
        check_fails(Module::compile(device, &bad), Invalid, "undeclared");
        let object = source().compile(device)?;
        let bytes = object.to_bytes();
        // SAFETY: the compiler has just made it.
        let module = unsafe {
            check_fails(Module::from_bytes(device, &bytes[..bytes.len() - 1]), Invalid, "cut off");
            check_fails(Module::load(device, "absent.code"), NotFound, "absent.code");
            Module::from_bytes(device, &bytes)?
        };
        check_fails(module.kernel("count<int>"), NotFound, "twice");
        check_fails(module.read_variable("a\0b", LONG), NotFound, "NUL");
        check_fails(module.write_variable("offset", &[0], LONG), Invalid, "4 bytes, not 1");

        let count = module.kernel(object.linker_name("count<int>").unwrap())?;
        let (stream, out) = (Stream::new(device)?, Pool::new(device)?.zeros(DType::I32, &[1])?);
        let (one, right) = (Launch::new([1], [1]), [(&out).into(), 3.into(), false.into()]);
        // SAFETY: the launches that happen have the kernels' types, and one thread.
        unsafe {
            check_fails(count.launch(&stream, one, &right[..2]), Invalid, "3 arguments, not 2");
            let wide = [right[0], 3i64.into(), right[2]];
            check_fails(count.launch(&stream, one, &wide), Invalid, "argument 2");
            check_fails(count.launch(&stream, Launch::new([0], [1]), &right), Invalid, "grid");
            check_fails(count.launch(&stream, Launch::new([1], [64, 64]), &right), Invalid, "block");
            check_fails(count.launch(&stream, one.shared_memory(1 << 30), &right), Invalid, "shared memory");
            count.launch(&stream, one.shared_memory(60 << 10), &right)?;
            assert_eq!(words(&out), [3]);
            let launches = object.linker_name("counts::launches").unwrap();
            assert_eq!(module.read_variable(launches, LONG)?, 1i32.to_ne_bytes());
            // AMD's runtime aborts the process when a kernel fails.
            if device.backend() == Backend::Amd {
                return Ok(());
            }
            module.kernel("fail")?.launch(&stream, one, &right[..1])?;
            assert_eq!(stream.synchronize(LONG).unwrap_err().kind(), DeviceFault);
            // A GPU is of no use after that.
            if device.backend() == Backend::Cpu {
                module.kernel("fail")?.launch(&stream, one, &right[..1])?;
                let end = Event::new(device)?;
                end.record(&stream).and_then(|()| end.synchronize(LONG))?;
                assert_eq!(out.to_vec(LONG).unwrap_err().kind(), DeviceFault);
            }
        }
        Ok(())
    });
}

#[test]
fn compiling_with_no_command_says_what_is_missing() {
    if env::var_os(ROLE).is_some() {
        return check_fails(source().compile(Device::new(0).unwrap()), Unavailable, "hipshare");
    }
    again("main").env_remove("HIPSHARE_COMMAND").env("PATH", "/nowhere").succeeds();
}

pub fn stored(name: &str) -> PathBuf {
    let format = if name == "amd" { "version-2" } else { "version-1" };
    checkout().join("tests/command/modules").join(format).join(name).with_extension("code")
}

#[test]
fn stored_objects_run_on_their_back_end_and_are_refused_on_the_others() {
    alone(|device| {
        let backend = device.backend().name();
        let is_own =
            |name: &&str| *name == backend || (backend == "cpu" && ["vector", "portable"].contains(name));
        let (own, others): (Vec<_>, Vec<_>) =
            ["vector", "portable", "cuda", "amd"].into_iter().partition(is_own);
        let (stream, tensor) = (device.default_stream()?, Pool::new(device)?.empty(DType::I32, &[64])?);
        // SAFETY: the files are our own, and their kernels stay within 64 words.
        unsafe {
            for name in others {
                check_fails(Module::load(device, stored(name)), Invalid, "back end");
            }
            for name in own {
                let module = Module::load(device, stored(name))?;
                assert_eq!(module.kernel_names()?, ["mix", "rotate"]);
                tensor.write(&Vec::from_iter((0..64i32).flat_map(i32::to_ne_bytes)), LONG)?;
                let launch = Launch::new([1], [64]).shared_memory(256);
                module.kernel("mix")?.launch(&stream, launch, &[(&tensor).into(), 9f32.into()])?;
                assert_eq!(words(&tensor), Vec::from_iter((0..64).map(|at| 2016 + 3 * (63 - at))));
                assert_eq!(module.read_variable("launches", LONG)?, 41i32.to_ne_bytes());
                module.kernel("rotate")?.launch(
                    &stream,
                    Launch::new([4], [1]).cooperative(),
                    &[(&tensor).into()],
                )?;
                assert_eq!(words(&tensor)[4..8], [1, 2, 3, 0]);
            }
        }
        Ok(())
    });
}
