//! The memory behind `hipshare.torch.allocator`.
//!
//! Both back ends work below PyTorch's operators, where it asks for bytes, so no result can differ.

mod c10;
pub mod cpu;
pub mod cuda;
pub mod sources;
