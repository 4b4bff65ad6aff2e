//! Runs each fuzz target on its seeds, on damaged copies of those, and on random bytes.

use std::fs;

use hipshare_fuzz::TARGETS;

fn replay(name: &str, rounds: usize) {
    let (_, target) = TARGETS.iter().find(|(listed, _)| *listed == name).unwrap();
    let files = fs::read_dir(format!("seeds/{name}")).into_iter().flatten();
    let seeds: Vec<_> = files.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    seeds.iter().for_each(|seed| target(seed));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        let mut input = random.choice(&seeds).cloned().unwrap_or_default();
        let cut = random.usize(..=input.len());
        input.splice(cut..(cut + 8).min(input.len()), (0..random.usize(..200)).map(|_| random.u8(..)));
        target(&input);
    }
}

#[test]
fn tokens() {
    replay("tokens", 300);
}

#[test]
fn messages() {
    replay("messages", 300);
}

#[test]
fn tensors() {
    replay("tensors", 300);
}

#[test]
fn ledger() {
    replay("ledger", 100);
}

#[test]
fn modules() {
    // A module loads the machine's C++ library, after which `tensors` could not load conda's ROCm.
    hipshare::Device::new(0).unwrap();
    replay("modules", 300);
}

#[test]
fn rewriter() {
    replay("rewriter", 300);
}
