//! Copy nodes and fill nodes.

use std::ffi::{c_uint, c_void};

use hipshare_runtime::backend::{Fill, Side, Space, Work};
use hipshare_runtime::{Action, Code, CopyPlan, Direction, Error, NodeKind, Task};

use super::{Given, add, get, given, set, set_in};
use crate::call::Result;
use crate::copies::describe::{from_3d, from_driver_3d, from_symbol, linear, to_symbol};
use crate::pointers::{In, Out};
use crate::thread::current;
use crate::types::*;

type Node = hipGraphNode_t;
type Exec = hipGraphExec_t;
type Source = *const c_void;
type Target = *mut c_void;

/// The pointers are a C caller's, who promises that any which the runtime did not make are valid.
fn copy(plan: CopyPlan) -> Result<Task> {
    let (runtime, device) = current()?;
    // SAFETY: that promise.
    unsafe { runtime.graphs.copy_task(device, plan) }
}

fn one_row(plan: Result<CopyPlan>) -> Result<Task> {
    let plan = plan?;
    ensure!(plan.extent[0] > 0, InvalidValue, "a copy node of one row needs at least one byte");
    copy(plan)
}

pub(super) fn box_task(description: hipMemcpy3DParms) -> Result<Task> {
    Ok(copy(from_3d(&description)?)?.with_description(Given(description)))
}

fn boxed(description: In<hipMemcpy3DParms>) -> Result<Task> {
    box_task(description.get("the copy's parameters")?)
}

fn driver_boxed(description: In<HIP_MEMCPY3D>) -> Result<Task> {
    let description = description.get("the copy's parameters")?;
    Ok(copy(from_driver_3d(&description)?)?.with_description(Given(description)))
}

/// For the calls that report a bad pitch or direction as a bad value.
fn as_bad_value(error: Error) -> Error {
    error
        .recode(Code::InvalidPitchValue, Code::InvalidValue)
        .recode(Code::InvalidMemcpyDirection, Code::InvalidValue)
}

/// A copy's destination and source as pitched pointers with their spaces, and its extent.
fn sides(task: &Task) -> Option<([(hipPitchedPtr, Space); 2], hipExtent)> {
    let Action::Work(Work::Copy(transfer)) = task.action() else { return None };
    let [width, height, depth] = transfer.extent;
    let side = |Side { address, space, row_pitch, slice_pitch }| {
        let pitch = row_pitch.max(width);
        let ysize = (slice_pitch / pitch).max(height);
        (hipPitchedPtr { ptr: address as Target, pitch, xsize: width, ysize }, space)
    };
    Some(([transfer.to, transfer.from].map(side), hipExtent { width, height, depth }))
}

fn describe_box(task: &Task) -> Option<hipMemcpy3DParms> {
    let ([(dstPtr, _), (srcPtr, _)], extent) = sides(task)?;
    let kind = match task.direction() {
        Direction::HostToHost => hipMemcpyHostToHost,
        Direction::HostToDevice => hipMemcpyHostToDevice,
        Direction::DeviceToHost => hipMemcpyDeviceToHost,
        Direction::DeviceToDevice => hipMemcpyDeviceToDevice,
        Direction::Inferred => hipMemcpyDefault,
    };
    Some(hipMemcpy3DParms { dstPtr, srcPtr, extent, kind, ..Default::default() })
}

fn describe_driver_box(task: &Task) -> Option<HIP_MEMCPY3D> {
    let (sides, extent) = sides(task)?;
    let [(to, dstMemoryType), (from, srcMemoryType)] = sides.map(|(rows, space)| {
        (rows, if space == Space::Device { hipMemoryTypeDevice } else { hipMemoryTypeHost })
    });
    Some(HIP_MEMCPY3D {
        srcMemoryType,
        srcHost: from.ptr,
        srcDevice: from.ptr,
        srcPitch: from.pitch,
        srcHeight: from.ysize,
        dstMemoryType,
        dstHost: to.ptr,
        dstDevice: to.ptr,
        dstPitch: to.pitch,
        dstHeight: to.ysize,
        WidthInBytes: extent.width,
        Height: extent.height,
        Depth: extent.depth,
        ..Default::default()
    })
}

pub(super) fn fill_task(description: hipMemsetParams) -> Result<Task> {
    let (runtime, device) = current()?;
    let hipMemsetParams { dst, elementSize, height, pitch, value, width } = description;
    let element = elementSize as usize;
    let fill = Fill { address: dst as usize, value, element, count: width, rows: height, row_pitch: pitch };
    Ok(runtime.graphs.fill_task(device, fill)?.with_description(Given(description)))
}

fn fill(description: In<hipMemsetParams>) -> Result<Task> {
    fill_task(description.get("the fill's parameters")?)
}

fn describe_fill(task: &Task) -> Option<hipMemsetParams> {
    let &Action::Work(Work::Fill(fill)) = task.action() else { return None };
    let Fill { address, value, element, count, rows, row_pitch } = fill;
    let (dst, elementSize) = (address as Target, element as c_uint);
    Some(hipMemsetParams { dst, elementSize, height: rows, pitch: row_pitch, value, width: count })
}

entry! {
    "hip_4.3" unsafe fn hipGraphAddMemcpyNode(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize, description: In<hipMemcpy3DParms>,
    ) {
        add(out, graph, (after, count), || boxed(description))
    }
    "hip_4.4" fn hipGraphMemcpyNodeGetParams(node: Node, out: Out<hipMemcpy3DParms>) {
        get(node, NodeKind::Copy, out, |task| given(task).or_else(|| describe_box(task)))
    }
    "hip_4.4" unsafe fn hipGraphMemcpyNodeSetParams(node: Node, description: In<hipMemcpy3DParms>) {
        set(node, boxed(description)?)
    }
    "hip_4.5" unsafe fn hipGraphExecMemcpyNodeSetParams(
        exec: Exec, node: Node, description: In<hipMemcpy3DParms>,
    ) {
        set_in(exec, node, boxed(description).map_err(as_bad_value)?)
    }

    "hip_5.6" unsafe fn hipDrvGraphAddMemcpyNode(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize, description: In<HIP_MEMCPY3D>,
        context: hipCtx_t,
    ) {
        ensure!(!context.is_null(), InvalidValue, "the context is null; pass the one from hipCtxGetCurrent");
        add(out, graph, (after, count), || driver_boxed(description).map_err(as_bad_value))
    }
    "hip_6.0" fn hipDrvGraphMemcpyNodeGetParams(node: Node, out: Out<HIP_MEMCPY3D>) {
        get(node, NodeKind::Copy, out, |task| given(task).or_else(|| describe_driver_box(task)))
    }
    "hip_6.0" unsafe fn hipDrvGraphMemcpyNodeSetParams(node: Node, description: In<HIP_MEMCPY3D>) {
        set(node, driver_boxed(description)?)
    }
    "hip_6.2" unsafe fn hipDrvGraphExecMemcpyNodeSetParams(
        exec: Exec, node: Node, description: In<HIP_MEMCPY3D>, _context: hipCtx_t,
    ) {
        set_in(exec, node, driver_boxed(description).map_err(as_bad_value)?)
    }

    "hip_4.3" unsafe fn hipGraphAddMemcpyNode1D(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize,
        to: Target, from: Source, size: usize, kind: hipMemcpyKind,
    ) {
        add(out, graph, (after, count), || one_row(linear(to, from, size, kind)))
    }
    "hip_4.5" unsafe fn hipGraphMemcpyNodeSetParams1D(
        node: Node, to: Target, from: Source, size: usize, kind: hipMemcpyKind,
    ) {
        set(node, one_row(linear(to, from, size, kind))?)
    }
    "hip_4.5" unsafe fn hipGraphExecMemcpyNodeSetParams1D(
        exec: Exec, node: Node, to: Target, from: Source, size: usize, kind: hipMemcpyKind,
    ) {
        set_in(exec, node, one_row(linear(to, from, size, kind))?)
    }

    "hip_4.5" unsafe fn hipGraphAddMemcpyNodeFromSymbol(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize,
        to: Target, symbol: Source, size: usize, offset: usize, kind: hipMemcpyKind,
    ) {
        add(out, graph, (after, count), || one_row(from_symbol(to, symbol, size, offset, kind)))
    }
    "hip_4.5" unsafe fn hipGraphMemcpyNodeSetParamsFromSymbol(
        node: Node, to: Target, symbol: Source, size: usize, offset: usize, kind: hipMemcpyKind,
    ) {
        set(node, one_row(from_symbol(to, symbol, size, offset, kind)).map_err(as_bad_value)?)
    }
    "hip_4.5" unsafe fn hipGraphExecMemcpyNodeSetParamsFromSymbol(
        exec: Exec, node: Node, to: Target, symbol: Source, size: usize, offset: usize, kind: hipMemcpyKind,
    ) {
        set_in(exec, node, one_row(from_symbol(to, symbol, size, offset, kind)).map_err(as_bad_value)?)
    }

    "hip_4.5" unsafe fn hipGraphAddMemcpyNodeToSymbol(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize,
        symbol: Source, from: Source, size: usize, offset: usize, kind: hipMemcpyKind,
    ) {
        add(out, graph, (after, count), || one_row(to_symbol(symbol, from, size, offset, kind)))
    }
    "hip_4.5" unsafe fn hipGraphMemcpyNodeSetParamsToSymbol(
        node: Node, symbol: Source, from: Source, size: usize, offset: usize, kind: hipMemcpyKind,
    ) {
        set(node, one_row(to_symbol(symbol, from, size, offset, kind)).map_err(as_bad_value)?)
    }
    "hip_4.5" unsafe fn hipGraphExecMemcpyNodeSetParamsToSymbol(
        exec: Exec, node: Node, symbol: Source, from: Source, size: usize, offset: usize, kind: hipMemcpyKind,
    ) {
        set_in(exec, node, one_row(to_symbol(symbol, from, size, offset, kind)).map_err(as_bad_value)?)
    }

    "hip_4.3" fn hipGraphAddMemsetNode(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize, description: In<hipMemsetParams>,
    ) {
        add(out, graph, (after, count), || fill(description))
    }
    "hip_4.4" fn hipGraphMemsetNodeGetParams(node: Node, out: Out<hipMemsetParams>) {
        get(node, NodeKind::Fill, out, |task| given(task).or_else(|| describe_fill(task)))
    }
    "hip_4.4" fn hipGraphMemsetNodeSetParams(node: Node, description: In<hipMemsetParams>) {
        set(node, fill(description)?)
    }
    "hip_4.5" fn hipGraphExecMemsetNodeSetParams(exec: Exec, node: Node, description: In<hipMemsetParams>) {
        set_in(exec, node, fill(description)?)
    }
    "hip_5.6" fn hipDrvGraphAddMemsetNode(
        out: Out<Node>, graph: hipGraph_t, after: In<Node>, count: usize, description: In<hipMemsetParams>,
        _context: hipCtx_t,
    ) {
        add(out, graph, (after, count), || fill(description))
    }
    "hip_6.2" fn hipDrvGraphExecMemsetNodeSetParams(
        exec: Exec, node: Node, description: In<hipMemsetParams>, _context: hipCtx_t,
    ) {
        set_in(exec, node, fill(description)?)
    }
}
