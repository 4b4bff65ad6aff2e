//! User objects: counted things of the program's, which graphs keep alive.
//!
//! As in HIP, releasing more references than there are does nothing, and neither does a call on an
//! object that has lost them all.

use std::sync::Arc;

use super::Graphs;
use super::store::Store;
use crate::handle::{GraphHandle, Handle, ObjectHandle};
use crate::{Result, ensure};

pub(crate) struct Object {
    /// The program's references and those of graphs.
    count: u64,
    finalizer: Arc<Finalizer>,
}

/// Runs an object's destructor when it is dropped. Clones, executable graphs and launches share it.
pub(super) struct Finalizer(Box<dyn Fn() + Send + Sync>);

impl Drop for Finalizer {
    fn drop(&mut self) {
        self.0();
    }
}

fn check_count(count: u32) -> Result<u64> {
    let most = i32::MAX as u32;
    ensure!(
        (1..=most).contains(&count),
        InvalidValue,
        "a count of references is from 1 to {most}, not {count}"
    );
    Ok(count.into())
}

impl Store {
    pub(super) fn finalizer(&self, object: ObjectHandle) -> Option<Arc<Finalizer>> {
        Some(self.objects.get(object).ok()?.finalizer.clone())
    }

    /// The object, or `None` if it was one.
    fn object(&mut self, handle: ObjectHandle) -> Result<Option<&mut Object>> {
        match self.objects.get_mut(handle) {
            Err(_) if (handle.0 >> 56) as u8 == ObjectHandle::TAG => Ok(None),
            found => found.map(Some),
        }
    }

    /// Takes references away, and returns the finalizer with the last.
    pub(super) fn release(&mut self, handle: ObjectHandle, count: u64) -> Option<Arc<Finalizer>> {
        let object = self.objects.get_mut(handle).ok()?;
        object.count = object.count.checked_sub(count)?;
        (object.count == 0).then(|| Some(self.objects.remove(handle).ok()?.finalizer))?
    }
}

impl Graphs {
    /// A new object with `count` references. The destructor may run on any thread.
    pub fn create_object(&self, destructor: Box<dyn Fn() + Send + Sync>, count: u32) -> Result<ObjectHandle> {
        let count = check_count(count)?;
        Ok(self.store().objects.insert(Object { count, finalizer: Arc::new(Finalizer(destructor)) }))
    }

    /// Adds references of the program's.
    pub fn retain_object(&self, object: ObjectHandle, count: u32) -> Result<()> {
        let count = check_count(count)?;
        if let Some(object) = self.store().object(object)? {
            object.count += count;
        }
        Ok(())
    }

    /// Gives up references of the program's.
    pub fn release_object(&'static self, object: ObjectHandle, count: u32) -> Result<()> {
        let count = check_count(count)?;
        self.removing(|store, garbage| {
            store.object(object)?;
            garbage.extend(store.release(object, count));
            Ok(())
        })
    }

    /// Gives a graph references: the program's if they are `moved`, or else new ones.
    pub fn give_object(
        &self,
        graph: GraphHandle,
        handle: ObjectHandle,
        count: u32,
        moved: bool,
    ) -> Result<()> {
        let (mut count, mut store) = (check_count(count)?, self.store());
        store.graphs.get(graph)?;
        match store.object(handle)? {
            Some(object) if moved => count = count.min(object.count),
            Some(object) => object.count += count,
            None => return Ok(()),
        }
        *store.graphs.get_mut(graph)?.references.entry(handle).or_default() += count;
        Ok(())
    }

    /// Gives up references of a graph's.
    pub fn take_object(&'static self, graph: GraphHandle, handle: ObjectHandle, count: u32) -> Result<()> {
        let count = check_count(count)?;
        self.removing(|store, garbage| {
            store.object(handle)?;
            let references = &mut store.graphs.get_mut(graph)?.references;
            if let Some(held) = references.get_mut(&handle).filter(|held| **held >= count) {
                *held -= count;
                if *held == 0 {
                    references.remove(&handle);
                }
                garbage.extend(store.release(handle, count));
            }
            Ok(())
        })
    }
}
