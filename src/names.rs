//! Functions' names as their authors wrote them.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// A short symbol can stand for a name of any length.
const LONGEST: usize = 16 << 10;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The name behind a linker's symbol, with no parameters; else the symbol itself.
pub fn readable(symbol: String) -> String {
    let (mut name, options) = (Bounded(String::new()), DemangleOptions::new().no_params().no_return_type());
    // A plain name such as `f` would be read as a type.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(&symbol).ok()).flatten();
    if parsed.is_some_and(|parsed| parsed.structured_demangle(&mut name, &options).is_ok()) {
        name.0
    } else {
        symbol
    }
}

#[cfg(test)]
mod tests {
    use super::readable;

    #[test]
    fn symbols_become_names() {
        for (symbol, name) in [
            ("_Z5scalePfi", "scale"),
            ("_ZN4math3sumIfLi4EEEvPT_", "math::sum<float, 4>"),
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(readable(symbol.into()), name);
        }
    }
}
