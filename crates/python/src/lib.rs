//! `hipshare._native`: the classes of the Python package, over the `hipshare` crate. Internal to hipshare.
//!
//! `python/hipshare/_native.pyi` declares the same names.

mod allocator;
mod channel;
mod data_type;
mod dlpack;
mod error;
mod follow;
mod keep;
mod message;
mod module;
mod plain;
mod pool;
mod queue;
mod serving;
mod set;
mod share;
mod snapshot;
mod tensor;
mod wait;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::allocator::cpu::place_cpu_storages;
    #[pymodule_export]
    use crate::allocator::cuda::{guard_cuda_storage, retire_cuda_segments};
    #[pymodule_export]
    use crate::allocator::holds::{Hold, is_held, move_storage};
    #[pymodule_export]
    use crate::allocator::host::{copy_library, serve_host};
    #[pymodule_export]
    use crate::allocator::loans::collect_cuda_loans;
    #[pymodule_export]
    use crate::allocator::malloc::take_over_cuda_malloc;
    #[pymodule_export]
    use crate::allocator::sending::{keep_nothing_after_exit, open_storage, send_storage, storage_key};
    #[pymodule_export]
    use crate::allocator::sources::trim_cuda_memory;
    #[pymodule_export]
    use crate::channel::{Frame, Receiver, Sender};
    #[pymodule_export]
    use crate::data_type::dtype_name;
    #[pymodule_export]
    use crate::error::{Error, ExpiredError, NotFoundError, PeerExitedError};
    #[pymodule_export]
    use crate::follow::{Follower, Transfer, prepare_transfer};
    #[pymodule_export]
    use crate::keep::{Keeper, Turn, claim, is_kept, release, socket_folder};
    #[pymodule_export]
    use crate::message::Outgoing;
    #[pymodule_export]
    use crate::module::{Kernel, Module};
    #[pymodule_export]
    use crate::pool::{Pool, carve, device_uuid};
    #[pymodule_export]
    use crate::queue::{Item, Queue};
    #[pymodule_export]
    use crate::serving::{files_to_fetch, serve};
    #[pymodule_export]
    use crate::set::{Metadata, Set, attach, finish, protect, publish};
    #[pymodule_export]
    use crate::share::{needs_packing, share_all};
    #[pymodule_export]
    use crate::snapshot::{Snapshot, finish_device};
    #[pymodule_export]
    use crate::tensor::{Tensor, before_exit, open};
    #[pymodule_export]
    use crate::wait::impatiently;

    /// "cpu", "cuda" or "amd": HIPSHARE_BACKEND's choice, else the GPU if there is one.
    #[pyfunction]
    fn backend(py: Python<'_>) -> PyResult<&'static str> {
        Ok(py.detach(hipshare::backend).map_err(crate::error::raise)?.name())
    }

    /// Says that PyTorch is for ROCm, and which runtime it brings, if any.
    #[pyfunction]
    fn prefer_amd(runtime: Option<std::path::PathBuf>) {
        hipshare::binding::prefer_amd(runtime);
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("WORK_PATIENCE", hipshare::binding::WORK_PATIENCE.as_secs_f64())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
