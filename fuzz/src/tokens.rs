//! Tokens that are damaged, or forged with a good checksum, given to a runtime that knows their heap.

use std::sync::LazyLock;

use hipshare_ipc::{Token, TokenKind};
use hipshare_runtime::{EventKind, PoolHandle};

use crate::input::Input;
use crate::peers::{Peer, SIZES};

const KINDS: [TokenKind; 3] = [TokenKind::Pool, TokenKind::Memory, TokenKind::Event];

struct Rig {
    /// The owner and an importer, each with its handle of one pool.
    sides: [(Peer, PoolHandle); 2],
    genuine: Vec<(TokenKind, [u8; 64])>,
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    let (owner, importer) = (Peer::start(), Peer::start());
    let ((pool, descriptor), runtime) = (owner.export_pool(), owner.runtime);
    let tokens = |size| {
        let event = runtime.events.create(0, EventKind::Interprocess).unwrap();
        let tokens = [
            runtime.memory.export_pointer(owner.allocate(pool, size)),
            runtime.memory.ipc_handle(runtime.memory.malloc(0, size).unwrap()),
            runtime.events.ipc_handle(event),
        ];
        KINDS.into_iter().zip(tokens.map(Result::unwrap))
    };
    let genuine = SIZES.into_iter().flat_map(tokens).collect();
    Rig { sides: [(owner, pool), (importer, importer.import_pool(descriptor).unwrap())], genuine }
});

pub fn run(input: &[u8]) {
    if let Some(bytes) = input.first_chunk() {
        for kind in KINDS {
            assert!(Token::decode(bytes, kind).ok().is_none_or(|token| token.encode(kind) == *bytes));
        }
    }
    present(&mut Input(input));
}

/// Presents one token, and the rest of the input's while that one is held.
fn present(input: &mut Input) {
    if input.is_empty() {
        return;
    }
    let ((peer, pool), (made_as, genuine)) = (input.pick(&RIG.sides), input.pick(&RIG.genuine));
    let kind = input.pick(&[made_as, made_as, made_as, KINDS[0], KINDS[1], KINDS[2]]);
    let sound = forge(Token::decode(&genuine, made_as).unwrap(), input).encode(kind);
    let mut bytes = sound;
    bytes[input.below(64)] ^= input.byte().saturating_sub(224);

    let runtime = peer.runtime;
    let (mut address, mut event) = (None, None);
    match kind {
        TokenKind::Pool => address = runtime.memory.import_pointer(pool, &bytes, None).ok(),
        TokenKind::Memory => address = runtime.memory.open_ipc_handle(0, &bytes, true).ok(),
        TokenKind::Event => event = runtime.events.open_ipc_handle(0, &bytes).ok(),
    }
    assert!(bytes == sound || (address, event) == (None, None), "a damaged token was accepted");
    address.inspect(|&address| peer.touch(address));
    present(input);
    if let Some(event) = event {
        let _ = runtime.events.query(event);
        runtime.events.destroy(event).unwrap();
    }
    match address {
        Some(address) if kind == TokenKind::Pool => peer.free(address),
        Some(address) => runtime.memory.close_ipc_handle(address).unwrap(),
        None => {}
    }
}

/// Changes a few fields. The heap stays one of the rig's, since it names the socket to ask.
fn forge(mut token: Token, input: &mut Input) -> Token {
    for _ in 0..input.below(4) {
        let (kind, bytes) = input.pick(&RIG.genuine);
        let other = Token::decode(&bytes, kind).unwrap();
        match input.below(10) {
            0 => token.slot = input.alter(token.slot.into()) as u32,
            1 => token.generation = input.alter(token.generation),
            2 => token.block = input.alter(token.block.into()) as u32,
            3 => token.offset = input.alter(token.offset as u64) as usize,
            4 => token.size = input.alter(token.size as u64) as usize,
            5 => token.key[input.below(16)] ^= input.byte(),
            6 => token.heap = other.heap,
            7 => (token.slot, token.generation) = (other.slot, other.generation),
            8 => (token.block, token.key) = (other.block, other.key),
            _ => (token.offset, token.size) = (other.offset, other.size),
        }
    }
    token
}
