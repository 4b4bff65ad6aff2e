//! The trace of a program that uses the crate, which the Python package does too.

use std::env;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use hipshare::{
    DType, Device, Event, Launch, Module, Pool, Receiver, Sender, Stream, Tensor, VirtualRange, WhenFull,
};
use serde_json::{Value, json};

use super::timeline::Timeline;
use crate::modules::stored;
use crate::sandbox::Expect;
use crate::support::command_path;

const LONG: Duration = Duration::from_secs(60);
const ROLE: &str = "TEST_ROLE";

/// This test again, in another role.
fn again(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env(ROLE, role);
    command
}

fn produce(folder: &str) -> hipshare::Result<()> {
    let device = Device::new(0)?;
    let tensor = Pool::new(device)?.zeros(DType::F32, &[2, 8])?;
    let _set = hipshare::publish(folder, &[("weights", tensor.clone())], LONG)?;
    let (event, mut range) = (Event::shared(device)?, VirtualRange::reserve(device, 1)?);
    range.grow(1)?;
    std::fs::write(format!("{folder}/tensor"), tensor.to_bytes()?).unwrap();
    std::fs::write(format!("{folder}/event"), event.to_bytes()?).unwrap();
    let sender = Sender::create(folder, 4, WhenFull::Wait)?;
    let mut consumer = again("consumer").stdin(range.export(0)?.0).spawn().unwrap();
    // One tensor three times, so that only its frame's number tells which send a receive belongs to.
    let sent = sender
        .wait_for_subscribers(1, LONG)
        .and_then(|()| (0..3).try_for_each(|_| sender.send(&tensor, LONG).map(drop)));
    assert!(consumer.wait().unwrap().success());
    sent
}

fn consume(folder: &str) -> hipshare::Result<()> {
    let device = Device::new(0)?;
    let receiver = Receiver::subscribe(folder, LONG)?;
    hipshare::attach(folder, LONG)?;
    Tensor::from_bytes(&std::fs::read(format!("{folder}/tensor")).unwrap(), LONG)?.to_vec(LONG)?;
    Event::from_bytes(device, &std::fs::read(format!("{folder}/event")).unwrap())?;
    VirtualRange::reserve(device, 1)?.import(std::io::stdin().as_fd(), 2 << 20)?;
    (0..3).try_for_each(|_| receiver.receive(LONG).map(drop))?;
    assert!(receiver.receive(Duration::ZERO).is_err());
    Ok(())
}

#[test]
fn tensors_frames_and_sets_have_arrows() {
    if let (Ok(role), Ok(folder)) = (env::var(ROLE), env::var("HIPSHARE_TRACE")) {
        return if role == "producer" { produce(&folder) } else { consume(&folder) }.unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    again("producer").env("HIPSHARE_TRACE", folder.path()).succeeds();
    let timeline = Timeline::of(folder.path());
    let producer = timeline.last("publish").track.0;
    let frame = "frame: Sender::send in A -> Receiver::receive in B";
    assert_eq!(
        timeline.sharing(|pid| if pid == producer { "A" } else { "B" }.into()),
        [
            "IPC event: Event::to_bytes in A -> Event::from_bytes in B",
            "descriptor: VirtualRange::export in A -> VirtualRange::import in B",
            frame,
            frame,
            frame,
            "set: publish in A -> attach in B",
            "tensor: Tensor::to_bytes in A -> Tensor::from_bytes in B",
        ]
    );
    for (number, arrow) in timeline.arrows.iter().filter(|arrow| arrow.name == "frame").enumerate() {
        assert_eq!([&arrow.from.arguments["out"], &arrow.to.arguments["frame"]], [&json!(number); 2]);
    }
    assert_eq!(timeline.slices[0].name, "Device::new");
    assert_eq!(timeline.last("Pool::allocate").arguments["size"], 64);
    assert_eq!(timeline.caller(timeline.last("fill")), "Tensor::fill");
    assert_eq!(timeline.caller(timeline.last("copy device to host")), "Tensor::read");
    assert!(
        timeline.last("Tensor::from_bytes").arguments["out"]
            .as_str()
            .unwrap()
            .starts_with("float32 [2, 8] at 0x")
    );
    let late = &timeline.last("Receiver::receive").arguments;
    assert!(late["result"] == "Timeout" && late["message"].as_str().unwrap().contains("a frame"), "{late}");
}

/// Loads a module for each launch, so that a later kernel may lie where an earlier one did.
fn launch_from_modules() -> hipshare::Result<()> {
    let device = Device::new(0)?;
    let path =
        stored(if device.backend() == hipshare::Backend::Cpu { "portable" } else { device.backend().name() });
    let (stream, words) = (Stream::new(device)?, Pool::new(device)?.zeros(DType::I32, &[64])?);
    let arguments = [(&words).into(), 1f32.into()];
    let launches = [
        ("mix", Launch::new([1], [64]).shared_memory(256), &arguments[..]),
        ("rotate", Launch::new([4], [1]).cooperative(), &arguments[..1]),
    ];
    for (name, launch, arguments) in launches {
        // SAFETY: the file is our own, and its kernels stay within 64 words.
        let module = unsafe { Module::load(device, &path)? };
        // SAFETY: as above.
        unsafe { module.kernel(name)?.launch(&stream, launch, arguments)? };
        stream.synchronize(LONG)?;
        let listing =
            Command::new(command_path()).args(["ps", "--json", &std::process::id().to_string()]).succeeds();
        let listing: Value = serde_json::from_str(&listing).unwrap();
        // The first may not have gone yet.
        let count = listing["processes"][0]["memory"]["modules"]["count"].as_u64();
        assert!(count == Some(1) || (count == Some(2) && name == "rotate"), "{listing}");
    }
    Ok(())
}

#[test]
fn a_module_is_listed_and_its_kernels_have_their_names() {
    if env::var_os(ROLE).is_some() {
        return launch_from_modules().unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    again("launcher").env("HIPSHARE_TRACE", folder.path()).succeeds();
    let timeline = Timeline::of(folder.path());
    for (name, grid) in [("mix", "1 x 1 x 1"), ("rotate", "4 x 1 x 1")] {
        let kernel = timeline.last(name);
        assert_eq!((timeline.caller(kernel), &kernel.arguments["grid"]), ("Kernel::launch", &json!(grid)));
    }
}
