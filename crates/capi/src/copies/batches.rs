//! Many copies in one call.

use std::ffi::{c_uint, c_ulonglong, c_void};

use hipshare_runtime::{BatchCopy, CopyPlan, Direction, Volume};

use super::describe;
use crate::call::Result;
use crate::pointers::{In, Out, check_flags};
use crate::thread;
use crate::types::*;

/// The most copies in a batch.
const LARGEST_BATCH: usize = 1 << 24;

fn with_order(plan: CopyPlan, order: hipMemcpySrcAccessOrder, flags: c_uint) -> Result<BatchCopy> {
    check_flags(flags, hipMemcpyFlagPreferOverlapWithCompute)?;
    ensure!(
        (hipMemcpySrcAccessOrderStream..=hipMemcpySrcAccessOrderAny).contains(&order),
        InvalidValue,
        "srcAccessOrder is {order}; use hipMemcpySrcAccessOrderStream, DuringApiCall or Any"
    );
    Ok(BatchCopy { plan, read_at_once: order == hipMemcpySrcAccessOrderDuringApiCall })
}

fn operand(operand: hipMemcpy3DOperand) -> Result<Volume> {
    match operand.r#type {
        hipMemcpyOperandTypePointer => {
            let hipMemcpy3DPointer { ptr, rowLength, layerHeight, .. } = operand.op;
            Ok(Volume { address: ptr as usize, pitch: rowLength, height: layerHeight, origin: [0; 3] })
        }
        hipMemcpyOperandTypeArray => Err(describe::no_arrays()),
        other => bail!(InvalidValue, "an operand's type is {other}; use hipMemcpyOperandTypePointer"),
    }
}

fn from_operation(copy: hipMemcpy3DBatchOp) -> Result<BatchCopy> {
    let extent = describe::sizes(copy.extent);
    let plan = CopyPlan::boxed(operand(copy.dst)?, operand(copy.src)?, extent, Direction::Inferred)?;
    with_order(plan, copy.srcAccessOrder, copy.flags)
}

/// Starts a call, for which `failed` is `SIZE_MAX` unless one copy is to blame.
fn check_count(count: usize, failed: &Out<usize>) -> Result<()> {
    failed.offer(usize::MAX);
    ensure!(
        (1..=LARGEST_BATCH).contains(&count),
        InvalidValue,
        "the batch has {count} copies; it must have from 1 to {LARGEST_BATCH}"
    );
    Ok(())
}

fn submit(
    batch: impl Iterator<Item = Result<BatchCopy>>,
    failed: Out<usize>,
    stream: hipStream_t,
) -> Result<()> {
    let (runtime, stream) = thread::stream(stream)?;
    let batch = batch.enumerate().map(|(index, copy)| copy.map_err(|error| (index, error)));
    // SAFETY: as in `super::submit`.
    let queue = |batch: Vec<_>| unsafe { runtime.copies.copy_batch(stream, &batch) };
    batch.collect::<std::result::Result<_, _>>().and_then(queue).map_err(|(index, error)| {
        failed.offer(index);
        hipshare_runtime::Error::new(error.code(), format_args!("copy {index}: {error}"))
    })
}

entry! {
    /// Each of `attributes` holds from the copy that its element of `starts` names until the next one's.
    "hip_7.1" unsafe fn hipMemcpyBatchAsync(
        to: In<*mut c_void>, from: In<*const c_void>, sizes: In<usize>, count: usize,
        attributes: In<hipMemcpyAttributes>, starts: In<usize>, attribute_count: usize,
        failed: Out<usize>, stream: hipStream_t,
    ) {
        check_count(count, &failed)?;
        ensure!(
            attribute_count <= count,
            InvalidValue,
            "{attribute_count} attributes are too many for {count} copies"
        );
        // SAFETY: HIP gives the arrays these lengths.
        let (copies, attributes, starts): (_, Vec<_>, Vec<_>) = unsafe {(
            to.list(count, "the destinations")?
                .zip(from.list(count, "the sources")?)
                .zip(sizes.list(count, "the sizes")?),
            attributes.list(attribute_count, "the attributes")?.collect(),
            starts.list(attribute_count, "the attributes' indices")?.collect(),
        )};
        ensure!(
            starts.first().is_none_or(|&first| first == 0)
                && starts.is_sorted_by(|one, next| one < next)
                && starts.last() < Some(&count),
            InvalidValue,
            "the attributes' indices must start at 0, rise, and stay below the count of {count}"
        );
        let batch = copies.enumerate().map(|(index, ((to, from), size))| {
            let plan = describe::linear(to, from, size, hipMemcpyDefault)?;
            match attributes[..starts.partition_point(|&start| start <= index)].last() {
                Some(own) => with_order(plan, own.srcAccessOrder, own.flags),
                None => Ok(BatchCopy { plan, read_at_once: false }),
            }
        });
        submit(batch, failed, stream)
    }

    "hip_7.1" unsafe fn hipMemcpy3DBatchAsync(
        count: usize, copies: In<hipMemcpy3DBatchOp>, failed: Out<usize>, flags: c_ulonglong,
        stream: hipStream_t,
    ) {
        check_count(count, &failed)?;
        check_flags(flags, 0)?;
        // SAFETY: HIP gives the array this length.
        submit(unsafe { copies.list(count, "the copies")? }.map(from_operation), failed, stream)
    }
}
