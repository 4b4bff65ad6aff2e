//! The types of a tensor's elements.

use std::fmt;
use std::str::FromStr;

use crate::Error;

macro_rules! dtypes {
    ($($variant:ident $name:literal $size:literal,)*) => {
        /// The type of a tensor's elements. The names are PyTorch's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The bytes in one element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
                }
            }

            /// Its name, which [`str::parse`] takes.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

// Processes name a type by its place in this list, so new ones go at the end.
dtypes! {
    Bool "bool" 1,
    U8 "uint8" 1,
    U16 "uint16" 2,
    U32 "uint32" 4,
    U64 "uint64" 8,
    I8 "int8" 1,
    I16 "int16" 2,
    I32 "int32" 4,
    I64 "int64" 8,
    F16 "float16" 2,
    BF16 "bfloat16" 2,
    F32 "float32" 4,
    F64 "float64" 8,
    Complex64 "complex64" 8,
    Complex128 "complex128" 16,
    F8E4M3Fn "float8_e4m3fn" 1,
    F8E4M3Fnuz "float8_e4m3fnuz" 1,
    F8E5M2 "float8_e5m2" 1,
    F8E5M2Fnuz "float8_e5m2fnuz" 1,
    F8E8M0Fnu "float8_e8m0fnu" 1,
    F4E2M1FnX2 "float4_e2m1fn_x2" 1,
}

impl fmt::Display for DType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            error!(Invalid, "{name:?} is not an element type; use one of {}", known.join(", "))
        })
    }
}
