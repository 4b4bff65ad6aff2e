//! Turns preprocessed HIP C++ into plain C++. Internal to hipshare.

#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: error: {message}")]
pub struct Error {
    file: String,
    line: u64,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Gcc,
    Clang,
}

#[derive(Clone, Debug)]
pub struct Flags {
    pub preprocess: Vec<&'static str>,
    pub compile: Vec<&'static str>,
}

pub fn flags(_family: Family) -> Flags {
    Flags { preprocess: vec![], compile: vec![] }
}

pub fn rewrite(preprocessed: &[u8]) -> Result<Vec<u8>, Error> {
    if preprocessed.windows(10).any(|word| word == b"__global__") {
        let message = "this build cannot compile kernels".into();
        return Err(Error { file: "<input>".into(), line: 1, message });
    }
    Ok(preprocessed.to_vec())
}
