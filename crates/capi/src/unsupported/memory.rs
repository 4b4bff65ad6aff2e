//! Memory, copies and fills.

use super::refuse;

unsupported! {
    "hip_6.5" hipMemGetHandleForAddressRange
}
