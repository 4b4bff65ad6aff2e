//! Keeps unopened tensors after their sender has exited.
//!
//! The sender leaves a small process behind, which answers at its socket and has just the blocks of those
//! tensors. That ends when the last has been opened, or the pins' time is up.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::time::Duration;

use hipshare_ipc::Successor;
use hipshare_os::{Context, Mapping, sabotaged};

use super::{COUNTERS, OUTBOX_BYTES, outbox};
use crate::escrow::Escrow;
use crate::process::keeps_bytes_after_exit;
use crate::wait::{self, Deadline};
use crate::wire::{Request, Response};
use crate::{Pool, Result, endpoint};

/// How long an exit waits for the work that is queued on those tensors.
const PATIENCE: Duration = Duration::from_secs(30);

struct Kept {
    pool: Pool,
    blocks: BTreeSet<u32>,
    escrow: Option<Escrow>,
}

pub(crate) fn leave_successor() -> Result<()> {
    let is_wanted = keeps_bytes_after_exit() && !sabotaged("leave-no-successor");
    let Some(outbox) = outbox::own().filter(|_| is_wanted) else { return Ok(()) };
    let (pins, longest_life) = outbox.hand_over_pins();
    if pins.is_empty() {
        return Ok(());
    }
    let is_ready = || Ok(pins.iter().all(|pin| pin.ready.is_reached(outbox.counters())));
    // What is still unfinished then is refused by its receiver, and the rest arrives.
    let _ = wait::poll((Deadline::after(PATIENCE), ""), || (), is_ready);

    let mut heaps = BTreeMap::<_, Vec<Kept>>::new();
    for pin in &pins {
        let buffer = pin.retained.buffer()?;
        let (token, pool) = (buffer.export()?.read_token()?, buffer.pool()?);
        let pools = heaps.entry(token.heap).or_default();
        if !pools.iter().any(|kept| kept.pool.is(&pool)) {
            let escrow = pool.is_imported().then(|| Escrow::open(&pool)).transpose()?;
            pools.push(Kept { pool: pool.clone(), blocks: BTreeSet::new(), escrow });
        }
        for kept in pools.iter_mut().filter(|kept| kept.pool.is(&pool)) {
            kept.blocks.insert(token.block);
            kept.escrow.iter_mut().try_for_each(|escrow| escrow.hold(&token))?;
        }
    }
    let mut frozen = Vec::new();
    for (&heap, pools) in &heaps {
        let descriptors = pools.iter().map(|kept| kept.pool.descriptor_of_blocks(&kept.blocks));
        frozen.push((heap, descriptors.collect::<Result<Vec<_>>>()?));
    }
    let requests = frozen.iter().map(|&(heap, ref pools)| {
        let descriptors = outbox.descriptors().into_iter().chain(pools.iter().map(AsFd::as_fd));
        (Request::Outbox { secret: outbox.key.secret, heap }.encode(), descriptors.collect())
    });
    let escrows = heaps.values().flatten().filter_map(|kept| kept.escrow.as_ref());
    let successor = Successor {
        listener: &endpoint::get()?.listener,
        requests: requests.collect(),
        answer: Response::Outbox.encode(),
        kept: escrows.map(|escrow| escrow.descriptor().as_fd()).collect(),
        words: &Mapping::inheritable(&outbox.file, OUTBOX_BYTES).to("map shared memory")?,
        awaited: pins.iter().map(|pin| (COUNTERS + pin.mark.index, pin.mark.value)).collect(),
        longest_life,
    };
    let executed = successor.start();
    // To drop a buffer would free it.
    std::mem::forget(pins);
    Ok(executed?)
}
