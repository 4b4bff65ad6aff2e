//! The kernel does not wait for the dynamic loader's lock, so nor may this library's threads. Without this function Rust
//! keeps thread-locals' destructors under a pthread key.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__cxa_thread_atexit_impl");
}
