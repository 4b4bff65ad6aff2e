//! Places at which a test can take over. Without the `failpoints` feature they compile to nothing.

/// Marks a step of a protocol, at which a test can delay, stop or kill the process.
#[inline(always)]
pub fn fail_point(name: &'static str) {
    ask(name, false);
}

/// Whether a test wants this rule broken, to show that it would notice.
#[inline(always)]
pub fn sabotaged(name: &'static str) -> bool {
    ask(name, true)
}

#[cfg(not(feature = "failpoints"))]
#[inline(always)]
fn ask(_name: &str, _is_sabotage: bool) -> bool {
    false
}

#[cfg(feature = "failpoints")]
use hook::ask;

#[cfg(feature = "failpoints")]
mod hook {
    use std::sync::OnceLock;

    /// Takes a name with its length, and whether the question is one of sabotage.
    type Hook = extern "C" fn(*const u8, usize, bool) -> bool;

    static HOOK: OnceLock<Hook> = OnceLock::new();

    /// Has `hook` called at every fail point, on whichever thread gets there.
    #[unsafe(no_mangle)]
    extern "C" fn __hipshareHookFailPoints(hook: Hook) {
        HOOK.get_or_init(|| hook);
    }

    pub(super) fn ask(name: &str, is_sabotage: bool) -> bool {
        HOOK.get().is_some_and(|hook| hook(name.as_ptr(), name.len(), is_sabotage))
    }
}
