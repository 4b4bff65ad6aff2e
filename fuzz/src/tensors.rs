//! A peer that sends damaged messages about tensors, with checksums that fit: as the sender of a tensor's
//! bytes, as a holder of a set, as a channel's sender, and as a visitor.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use hipshare::{DType, Device, Pool, Receiver, Sender, Tensor, TensorSet, WhenFull};
use hipshare_ipc::link::Listener;
use hipshare_ipc::{Answer, Deadline, Kind, Name, NameRecord, Question, Reply, Role, Service, Whom};
use hipshare_os::{Fd, memfd};
use serde::ser::{Serialize, SerializeTuple, Serializer};

use crate::input::Input;

const PATIENCE: Duration = Duration::from_secs(30);
/// What a message has before its body, and after it.
const HEADER: usize = 8;
const CHECKSUM: usize = 8;
const FRAMES: usize = 2;

/// What real peers gave.
struct Rig {
    name: String,
    message: Vec<u8>,
    set_request: Vec<u8>,
    set_response: Answer,
    seat_response: Answer,
    record: NameRecord,
    junk: [Fd; 2],
    _kept: (Tensor, TensorSet, Sender),
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    let name = format!("fuzz {}", std::process::id());
    let tensor = Pool::new(Device::new(0).unwrap()).unwrap().zeros(DType::I16, &[3, 5]).unwrap();
    let row = tensor.view(tensor.layout().select(0, 2).unwrap()).unwrap();
    let set = hipshare::publish(&name, &[("whole", tensor.clone()), ("row", row)], PATIENCE).unwrap();
    let known_as = Name::new('s', &name);
    let record = NameRecord::join(&known_as, (Deadline::after(PATIENCE), ""), &mut || ()).unwrap().unwrap();
    // A request starts with its variant's number.
    let set_request = Kind::TensorRequest.encode(&(1u8, known_as.to_string(), 1u8));
    let set_response = ask(own_socket(&record), &set_request).unwrap();
    let sender = Sender::create(&name, FRAMES, WhenFull::Wait).unwrap();
    let seat_response = ask(Name::new('c', &name).to_string(), &Kind::TensorRequest.encode(&2u8)).unwrap();
    (0..FRAMES).for_each(|_| _ = sender.send(&tensor, PATIENCE).unwrap());
    let (message, junk) =
        (tensor.to_bytes().unwrap(), [0, 4096].map(|size| memfd::create("junk", size).unwrap()));
    Rig {
        name,
        message,
        set_request,
        set_response,
        seat_response,
        record,
        junk,
        _kept: (tensor, set, sender),
    }
});

pub fn run(input: &[u8]) {
    let input = &mut Input(input);
    input.pick::<fn(&mut Input)>(&[play_sender, play_holder, play_channel, play_visitor])(input);
}

fn play_sender(input: &mut Input) {
    if let Ok(tensor) = Tensor::from_bytes(&forge(Kind::Tensor, &RIG.message, input), Duration::ZERO) {
        read(&tensor);
    }
}

/// Claims the newest version until it has answered once.
fn play_holder(input: &mut Input) {
    let Rig { name, set_response, record, .. } = &*RIG;
    let (manifest, pools) = set_response.descriptors.split_last().unwrap();
    let manifest = memfd::constant("forged", &forge(Kind::Manifest, &contents(manifest), input)).unwrap();
    let descriptors = swap_some(pools.iter().chain([&manifest]), input);
    let holder = u32::from_ne_bytes(hipshare_os::random().unwrap()) >> (u32::BITS - NameRecord::HOLDER_BITS);
    let Some(listener) = Listener::bind_if_free(&format!("t-{holder:06x}")).unwrap() else { return };
    let seat = record.sit(Role::Holder, 2, holder).unwrap();
    let _service =
        answer_once(listener, forge(Kind::TensorAnswer, &set_response.message, input), descriptors, seat);
    if let Ok(set) = hipshare::attach(name, Duration::ZERO) {
        set.iter().for_each(|(_, tensor)| read(&tensor));
    }
}

fn play_channel(input: &mut Input) {
    let Rig { name, seat_response, .. } = &*RIG;
    let (ring, rest) = seat_response.descriptors.split_first().unwrap();
    let mut bytes = contents(ring);
    let used: Vec<_> =
        (0..bytes.len() / 8).filter(|&word| word < 32 || bytes[word * 8..][..8] != [0; 8]).collect();
    for _ in 0..input.below(4) {
        let word = bytes[input.pick(&used) * 8..].first_chunk_mut().unwrap();
        *word = input.alter(u64::from_ne_bytes(*word)).to_ne_bytes();
    }
    let ring = memfd::create("forged", bytes.len()).unwrap();
    rustix::io::pwrite(&ring, &bytes, 0).unwrap();
    let (name, descriptors) = (format!("{name} forged"), swap_some([&ring].into_iter().chain(rest), input));
    let claim = Name::new('c', &name).claim(Deadline::after(PATIENCE), PATIENCE).unwrap().unwrap();
    let _service = answer_once(
        claim.listener,
        forge(Kind::TensorAnswer, &seat_response.message, input),
        descriptors,
        (),
    );
    if let Ok(receiver) = Receiver::subscribe(&name, Duration::ZERO) {
        let frames = std::iter::from_fn(|| receiver.receive(Duration::ZERO).ok());
        let count = frames.take(FRAMES + 1).inspect(|frame| read(&frame.tensor)).count();
        assert!(count <= FRAMES);
    }
}

/// Any request is answered, and one for an outbox gets no descriptor without the secret.
fn play_visitor(input: &mut Input) {
    let for_outbox = Kind::TensorRequest.encode(&(0u8, [7u8; 16], u64::MAX));
    let is_for_outbox = input.below(2) == 0;
    let request =
        forge(Kind::TensorRequest, if is_for_outbox { &for_outbox } else { &RIG.set_request }, input);
    match ask(own_socket(&RIG.record), &request[..request.len().min(500)]) {
        Ok(answer) => assert_eq!(answer.message, RIG.set_response.message),
        Err(error) => assert!(!matches!(error, hipshare_ipc::Error::Timeout { .. })),
    }
}

/// A message with a damaged body, and a checksum that fits.
fn forge(kind: Kind, message: &[u8], input: &mut Input) -> Vec<u8> {
    struct Body(Vec<u8>);

    impl Serialize for Body {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut tuple = serializer.serialize_tuple(self.0.len())?;
            self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
            tuple.end()
        }
    }
    let mut body = message[HEADER..message.len() - CHECKSUM].to_vec();
    // Its numbers have any length, so one byte is replaced by a whole number.
    for _ in 0..input.below(3) {
        let at = input.below(body.len());
        let number = kind.encode(&input.alter(body[at].into()));
        body.splice(at..=at, number[HEADER..number.len() - CHECKSUM].iter().copied());
    }
    kind.encode(&Body(if input.below(4) == 0 { input.damage(&body) } else { body }))
}

fn swap_some<'a>(right: impl Iterator<Item = &'a Fd>, input: &mut Input) -> Vec<Fd> {
    let others = RIG.set_response.descriptors.iter().chain(&RIG.seat_response.descriptors).chain(&RIG.junk);
    let chosen = input.swap_some(right.collect(), &Vec::from_iter(others));
    chosen.into_iter().map(|descriptor| Fd::duplicate(descriptor).unwrap()).collect()
}

/// Answers the first request, and drops `until_then` just before.
fn answer_once(
    listener: impl Into<std::sync::Arc<Listener>>,
    response: Vec<u8>,
    descriptors: Vec<Fd>,
    until_then: impl Send + 'static,
) -> Service {
    let unanswered = Mutex::new(Some(until_then));
    let service = Service::start(listener, move |asked| {
        drop(unanswered.lock().unwrap().take().ok_or(hipshare_ipc::Error::Stale)?);
        let descriptors: Vec<BorrowedFd<'_>> = descriptors.iter().map(AsFd::as_fd).collect();
        asked.link.send(&response, &descriptors).map(|_| Reply::Sent)
    });
    service.unwrap()
}

fn own_socket(record: &NameRecord) -> String {
    format!("t-{:06x}", record.holders(1).next().unwrap().unwrap())
}

fn ask(socket: String, request: &[u8]) -> hipshare_ipc::Result<Answer> {
    let (deadline, waiting) = (Deadline::after(PATIENCE), &mut |_| ());
    Question { request, whom: Whom::Process, deadline, described: "", waiting }.ask([Ok(socket)])
}

fn contents(file: &Fd) -> Vec<u8> {
    memfd::read(file, memfd::sealed_size(file).unwrap()).unwrap()
}

/// Faults unless what a tensor describes is mapped. Strides of 0 can make one of any size.
fn read(tensor: &Tensor) {
    tensor.buffer().bytes().to_vec(PATIENCE).unwrap();
    if tensor.layout().size() <= 1 << 16 {
        assert!(tensor.to_vec(PATIENCE).unwrap().iter().all(|&byte| byte == 0));
    }
}
