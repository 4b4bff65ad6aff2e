//! What the back ends that stand on a vendor's library have in common.

pub mod followers;
pub mod inheritance;

/// One of the driver's objects. It is opaque, and any thread may use it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);
}

/// Declares `Driver`, whose functions all return the `Status` that is in scope.
macro_rules! entry_points {
    ($($name:ident($($parameter:ty),*);)*) => {
        /// The driver's functions, under their exported names.
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl Driver {
            /// Finds every function, or names the first that is missing.
            ///
            /// # Safety
            /// `library` is the vendor's, and stays loaded.
            pub unsafe fn resolve(library: &libloading::Library) -> std::result::Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: each exported name has one signature for ever.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }.map_err(|_| stringify!($name))?,)*
                })
            }
        }
    };
}
pub(crate) use entry_points;

/// The error, if the process can open no more descriptors.
pub(crate) fn lack_of_descriptors() -> Option<std::io::Error> {
    let error = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC).err()?.into();
    hipshare_os::is_out_of_descriptors(&error).then_some(error)
}
