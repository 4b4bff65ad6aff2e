//! The memory behind `hipshare.torch.allocator` and `hipshare.torch.install`.
//!
//! Both back ends work below PyTorch's operators, where it asks for bytes, so no result can differ.

mod c10;
pub mod cpu;
pub mod cuda;
pub mod holds;
pub mod host;
pub mod loans;
pub mod malloc;
pub mod sending;
pub mod sources;
