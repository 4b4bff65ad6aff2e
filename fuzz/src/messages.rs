//! A peer that sends damaged messages with the wrong descriptors: as a pool, an exporter or an importer.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;

use hipshare_ipc::{FORMAT_VERSION, HeapId, Token, TokenKind};
use hipshare_os::memfd;
use hipshare_runtime::EventKind;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::input::Input;
use crate::peers::Peer;

type Control = [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(16))];

/// A message as the real owner sent it, and a token that leads to it.
struct Sample {
    kind: TokenKind,
    token: Token,
    bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

struct Rig {
    importer: Peer,
    snapshot: Sample,
    /// Each without its socket for updates, which must hang up after an input for the importer to forget the heap.
    served_blocks: [Sample; 2],
    junk: [OwnedFd; 3],
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    let owner = Peer::start();
    let ((pool, mailbox), runtime) = (owner.export_pool(), owner.runtime);
    let [token, _] =
        [256, 2 << 20].map(|size| runtime.memory.export_pointer(owner.allocate(pool, size)).unwrap());
    let (bytes, descriptors) = receive(&mailbox, RecvFlags::PEEK);
    let kind = TokenKind::Pool;
    let snapshot = Sample { kind, token: Token::decode(&token, kind).unwrap(), bytes, descriptors };

    let memory = runtime.memory.ipc_handle(runtime.memory.malloc(0, 256).unwrap());
    let event = runtime.events.ipc_handle(runtime.events.create(0, EventKind::Interprocess).unwrap());
    let served_blocks = [(TokenKind::Memory, memory), (TokenKind::Event, event)].map(|(kind, handle)| {
        let token = Token::decode(&handle.unwrap(), kind).unwrap();
        let (bytes, mut descriptors) = ask(token.heap, &request(&token));
        descriptors.pop();
        Sample { kind, token, bytes, descriptors }
    });
    let sealed = |size| memfd::create("junk", size).unwrap().give_away().unwrap();
    let unsealed = rustix::fs::memfd_create("junk", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    Rig { importer: Peer::start(), snapshot, served_blocks, junk: [sealed(4096), sealed(2 << 20), unsealed] }
});

pub fn run(input: &[u8]) {
    let input = &mut Input(input);
    input.pick::<fn(&mut Input)>(&[play_pool, play_exporter, play_importer])(input);
}

fn play_pool(input: &mut Input) {
    let (Rig { importer, snapshot, .. }, (sender, mailbox)) = (&*RIG, pair());
    let park = |input: &mut Input| {
        let _ = net::recv(&mailbox, &mut [0], RecvFlags::DONTWAIT);
        send(&sender, &input.damage(&snapshot.bytes), &swap_some(&snapshot.descriptors, None, input));
    };
    park(input);
    let Some(pool) = importer.import_pool(&mailbox) else { return };
    park(input);
    if let Ok(address) =
        importer.runtime.memory.import_pointer(pool, &snapshot.token.encode(snapshot.kind), None)
    {
        importer.touch(address);
        importer.free(address);
    }
    importer.runtime.memory.destroy_pool(pool).unwrap();
}

fn play_exporter(input: &mut Input) {
    let (importer, served_block) = (RIG.importer, &RIG.served_blocks[input.below(2)]);
    let token = Token { heap: HeapId::from_ne_bytes(hipshare_os::random().unwrap()), ..served_block.token };
    let (listener, (_owner, updates)) = (socket(), pair());
    net::bind(&listener, &address_of(token.heap)).and_then(|()| net::listen(&listener, 1)).unwrap();
    let answer = input.damage(&served_block.bytes);
    let descriptors = swap_some(&served_block.descriptors, Some(updates.as_fd()), input);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let visit = net::accept(&listener).unwrap();
            assert_eq!(receive(&visit, RecvFlags::empty()).0, request(&token));
            send(&visit, &answer, &descriptors);
        });
        let (runtime, handle) = (importer.runtime, token.encode(served_block.kind));
        if served_block.kind == TokenKind::Event {
            if let Ok(event) = runtime.events.open_ipc_handle(0, &handle) {
                let _ = runtime.events.query(event);
                runtime.events.destroy(event).unwrap();
            }
        } else if let Ok(address) = runtime.memory.open_ipc_handle(0, &handle, false) {
            importer.touch(address);
            runtime.memory.close_ipc_handle(address).unwrap();
        }
    });
}

/// Only a request with the block's index and secret gets descriptors.
fn play_importer(input: &mut Input) {
    let token = &RIG.served_blocks[input.below(2)].token;
    let (right, sent) = (request(token), input.damage(&request(token)));
    let knows = [0..12, 16..32].into_iter().all(|part| sent.get(part.clone()) == right.get(part));
    assert_eq!(ask(token.heap, &sent).1.len(), if knows { 3 } else { 0 });
}

/// The right descriptors, with a few removed, added or replaced.
fn swap_some<'a>(
    right: &'a [OwnedFd],
    updates: Option<BorrowedFd<'a>>,
    input: &mut Input,
) -> Vec<BorrowedFd<'a>> {
    let samples = RIG.served_blocks.iter().chain([&RIG.snapshot]).flat_map(|sample| &sample.descriptors);
    let others: Vec<_> = samples.chain(&RIG.junk).map(AsFd::as_fd).collect();
    input.swap_some(right.iter().map(AsFd::as_fd).chain(updates).collect(), &others)
}

fn request(token: &Token) -> Vec<u8> {
    [&b"hipshr"[..], &[FORMAT_VERSION, 2], &token.block.to_ne_bytes(), &[0; 4], &token.key].concat()
}

fn ask(heap: HeapId, request: &[u8]) -> (Vec<u8>, Vec<OwnedFd>) {
    let socket = socket();
    net::connect(&socket, &address_of(heap)).unwrap();
    send(&socket, request, &[]);
    receive(&socket, RecvFlags::empty())
}

fn address_of(heap: HeapId) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("hipshare-{heap:016x}").as_bytes()).unwrap()
}

fn socket() -> OwnedFd {
    net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap()
}

fn pair() -> (OwnedFd, OwnedFd) {
    net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap()
}

fn send(socket: &OwnedFd, bytes: &[u8], descriptors: &[BorrowedFd]) {
    let mut space: Control = [MaybeUninit::uninit(); _];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).unwrap();
}

fn receive(socket: &OwnedFd, flags: RecvFlags) -> (Vec<u8>, Vec<OwnedFd>) {
    let (mut bytes, mut space): (_, Control) = (vec![0; 1024], [MaybeUninit::uninit(); _]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive = || net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags);
    let length = rustix::io::retry_on_intr(receive).unwrap().bytes;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    (bytes[..length].to_vec(), descriptors)
}
