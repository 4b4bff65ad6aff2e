//! The one way to define a C entry point.

/// Exports functions, each under its own name and the symbol version that stands before it.
///
/// ```text
/// entry! {
///     "hip_5.1" unsafe fn hipMemRelease(handle: hipMemGenericAllocationHandle_t) { … }
///     "hip_4.2" fn hipStreamQuery(stream: hipStream_t) and "hip_5.2" hipStreamQuery_spt { … }
///     "hip_4.2" fn hipHostFree(pointer: *mut c_void) alias "hip_4.2" hipFreeHost { … }
///     "hip_4.2" fn hipGetErrorName(code: hipError_t) -> *const c_char { … }
/// }
/// ```
///
/// With no return type, the body gives a `call::Result<()>` and runs as in `call::run`, which makes a
/// `hipError_t` of it. With one, the body runs bare, and must not panic. `unsafe` marks a function that
/// trusts its caller's pointers. The version must be one that `build.rs` lists. After `and` comes
/// a second name, under which a null `stream` is the calling thread's own. After each `alias` comes
/// another name for the very same call.
macro_rules! entry {
    ($(
        $(#[$meta:meta])* $version:literal $($word:ident)+ ($($parameters:tt)*)
        $(and $twin_version:literal $twin:ident)? $(alias $alias_version:literal $alias:ident)*
        $(-> $type:ty)? $body:block
    )*) => {
        $(entry_point! {
            $(#[$meta])* $version $($word)+ ($($parameters)*) $(and $twin_version $twin)?
            $(alias $alias_version $alias)* $(-> $type)? $body
        })*
    };
}

/// One function of an `entry!`.
macro_rules! entry_point {
    ($(#[$meta:meta])* $version:literal unsafe fn $name:ident $($rest:tt)*) => {
        entry_point! { @[$(#[$meta])* pub(crate) unsafe] $version $name $($rest)* }
    };
    ($(#[$meta:meta])* $version:literal fn $name:ident $($rest:tt)*) => {
        entry_point! { @[$(#[$meta])* pub(crate)] $version $name $($rest)* }
    };
    (
        @$head:tt $version:literal $name:ident ($($parameter:ident: $type:ty),* $(,)?)
        and $twin_version:literal $twin:ident $body:block
    ) => {
        entry_point! { @$head $version $name ($($parameter: $type),*) $body }
        entry_point! { @$head $twin_version $twin ($($parameter: $type),*) {
            $(entry_point! { @per_thread $parameter $parameter })*
            $body
        } }
    };
    (
        @$head:tt $version:literal $name:ident $parameters:tt
        $(alias $alias_version:literal $alias:ident)+ $body:block
    ) => {
        entry_point! { @$head $version $name $parameters $body }
        $(entry_point! { @$head $alias_version $alias $parameters $body })+
    };
    (@per_thread stream $stream:ident) => {
        let $stream = $crate::thread::or_per_thread($stream);
    };
    (@per_thread $other:ident $same:ident) => {};
    (@[$($head:tt)*] $version:literal $name:ident ($($parameters:tt)*) -> $type:ty $body:block) => {
        #[unsafe(no_mangle)]
        $($head)* extern "C" fn $name($($parameters)*) -> $type $body

        // The directive must be in the function's own object file, and so in its module.
        #[cfg(not(test))]
        std::arch::global_asm!(
            concat!(".symver ", stringify!($name), ", ", stringify!($name), "@@", $version)
        );
    };
    (@[$($head:tt)*] $version:literal $name:ident ($($parameter:ident: $type:ty),* $(,)?) $body:block) => {
        entry_point! {
            @[$($head)*] $version $name ($($parameter: $type),*) -> $crate::status::hipError_t {
                // Two functions, so that the exported one is a test and a jump, and keeps nothing for later.
                #[inline(never)]
                extern "C" fn unobserved($($parameter: $type),*) -> $crate::status::hipError_t {
                    $crate::call::run_unobserved(stringify!($name), || $body)
                }
                #[cold]
                #[inline(never)]
                extern "C" fn observed($($parameter: $type),*) -> $crate::status::hipError_t {
                    let arguments: &[$crate::observed::Argument<'_>] = &[$((stringify!($parameter), &$parameter)),*];
                    let call = $crate::observed::Observed::enter(stringify!($name), arguments);
                    let code = unobserved($($parameter),*);
                    if let Some(call) = call {
                        call.leave();
                    }
                    code
                }
                if $crate::observed::is_on() { observed($($parameter),*) } else { unobserved($($parameter),*) }
            }
        }
    };
}
