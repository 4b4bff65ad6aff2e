//! Messages that say what they must contain.

use hipshare::{Message, Tensor};
use serde::{Deserialize, Serialize};

use super::worker::{Worker, check, expect, one_in};

#[derive(Serialize, Deserialize)]
pub struct Parcel {
    ticket: u64,
    /// Each with the byte that fills it.
    tensors: Vec<(Tensor, u8)>,
    /// The ticket again and again, at times too often for an entry.
    echoes: Vec<u64>,
}

impl Parcel {
    pub fn pack(worker: &Worker, ticket: u64, first: Option<(Tensor, u8)>) -> Message {
        let tensors = first.into_iter().chain((0..fastrand::u32(..3)).map(|_| worker.tensor())).collect();
        let echoes = vec![ticket; if one_in(4) { fastrand::usize(..4000) } else { 1 }];
        Message::new(&Self { ticket, tensors, echoes }).unwrap()
    }

    /// Checks all of it, and gives its ticket.
    pub fn unpack(worker: &Worker, message: &Message) -> u64 {
        let Self { ticket, tensors, echoes } = expect(message.read(), "torn message");
        assert!(echoes.iter().all(|&echo| echo == ticket), "torn message: {echoes:?} for {ticket}");
        for (tensor, byte) in tensors {
            check(&tensor, Some(byte));
            worker.keep(tensor, byte);
        }
        ticket
    }
}
