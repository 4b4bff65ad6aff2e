//! AMD's libraries, called as another library in the process would call them.

use hipshare_backend::Rocm;
use libloading::Library;

/// Calls a function whose arguments are all integers or pointers, and returns its status.
///
/// # Safety
/// The arguments are the function's.
pub unsafe fn call<const N: usize>(library: &str, name: &str, arguments: [usize; N]) -> i32 {
    let folder = Rocm::find().unwrap().libraries;
    let path =
        [7, 6].map(|major| folder.join(format!("{library}.so.{major}"))).into_iter().find(|it| it.exists());
    let [a, b, c, d, e, f] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise. Arguments beyond the function's are in registers that it ignores.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path.unwrap()).unwrap()));
        library
            .get::<extern "C" fn(usize, usize, usize, usize, usize, usize) -> i32>(name.as_bytes())
            .unwrap()(a, b, c, d, e, f)
    }
}

/// A call of HIP that must succeed.
#[track_caller]
pub fn hip<const N: usize>(name: &str, arguments: [usize; N]) {
    // SAFETY: the tests give each function its arguments.
    assert_eq!(unsafe { call("libamdhip64", name, arguments) }, 0, "{name}");
}
