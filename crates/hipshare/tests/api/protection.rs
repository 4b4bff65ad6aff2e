//! What has been published or sent cannot be changed.

use std::os::unix::process::ExitStatusExt;

use hipshare::ErrorKind::Invalid;
use hipshare::{Backend, DType, Receiver, Sender, WhenFull, attach, publish, publish_in_place};

use crate::rig::*;

#[test]
fn a_version_is_a_snapshot_unless_it_is_published_in_place() {
    role("reader", |line| {
        let tensor = attach(&name(), LONG).unwrap().get("t").unwrap();
        loop {
            line.say(&tensor.to_vec(LONG).unwrap()[0].to_string());
            line.hear();
        }
    });
    for (in_place, later) in [(false, "1"), (true, "2")] {
        let tensors = [("t", filled(&pool(), 1, 1))];
        let publish = if in_place { publish_in_place } else { publish };
        let _set = publish(&name(), &tensors, LONG).unwrap();
        let mut reader = Peer::start("reader");
        assert_eq!(reader.line.hear(), "1");
        tensors[0].1.write(&[2], LONG).unwrap();
        reader.line.say("");
        assert_eq!(reader.line.hear(), later);
    }
}

#[test]
fn a_snapshot_keeps_views_together_and_leaves_the_rest_of_their_buffer() {
    let table = pool().empty(DType::U8, &[1000, 4]).unwrap();
    table.write(&Vec::from_iter((0..4000).map(|at| at as u8)), LONG).unwrap();
    let row = table.view(table.layout().select(0, 2).unwrap()).unwrap();
    let element = row.view(row.layout().select(0, 1).unwrap()).unwrap();
    let set = publish(&name(), &[("element", element), ("row", row)], LONG).unwrap();
    let [element, row] = ["element", "row"].map(|key| set.get(key).unwrap());
    assert_eq!((element.as_ptr(), row.buffer().size()), (row.as_ptr().wrapping_add(1), 4));
    assert_eq!(row.to_vec(LONG).unwrap(), [8, 9, 10, 11]);
}

#[test]
fn a_stray_write_harms_only_the_writer() {
    role("writer", |line| {
        let attached = || attach(&name(), LONG).unwrap().get("t").unwrap();
        let tensor = match &*line.hear() {
            "set" => attached(),
            "bytes" => line.receive(),
            "set after writable bytes" => (line.receive(), attached()).1,
            _ => Receiver::subscribe(&name(), LONG).unwrap().receive(LONG).unwrap().tensor,
        };
        assert_fails(tensor.write(&[2; 100], LONG), Invalid, "read-only");
        let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
        rustix::process::setrlimit(rustix::process::Resource::Core, no_core).unwrap();
        // SAFETY: on the cpu back end the address is the host's, and the fault is what is wanted.
        unsafe { tensor.as_ptr().write_volatile(2) };
    });
    if device().backend() != Backend::Cpu {
        return hipshare_testing::skip("the Python tests write from a kernel");
    }
    let own = filled(&pool(), 100, 1);
    let set = publish_in_place(&name(), &[("t", own.clone())], LONG).unwrap();
    for route in ["set", "bytes", "set after writable bytes", "frame"] {
        let (mut writer, sender) =
            (Peer::start("writer"), Sender::create(&name(), 1, WhenFull::Wait).unwrap());
        writer.line.say(route);
        match route {
            "set" => {}
            "bytes" => writer.line.send(&set.get("t").unwrap()),
            "set after writable bytes" => writer.line.send(&own),
            _ => _ = sender.wait_for_subscribers(1, LONG).and_then(|()| sender.send(&own, LONG)).unwrap(),
        }
        assert_eq!(writer.wait().signal(), Some(libc::SIGSEGV), "{route}");
        assert_all(&own, 1);
    }
}
