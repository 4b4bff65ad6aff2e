//! The macro that declares a module's C types, and lists their layouts for the test against the headers.

/// Takes `struct`, `union`, `enum` and `const TYPE { … }` blocks, and makes everything in them public.
///
/// An `enum` becomes an integer type and constants, since C may pass any value. A struct or union is
/// `#[repr(C)]`, and its default is all zeros: its fields must be integers, floats, raw or optional function
/// pointers, or arrays and structs of those.
macro_rules! mirror {
    ($($kind:ident $name:ident $body:tt)*) => {
        $(mirror_item! { $kind $name $body })*

        #[cfg(test)]
        pub(super) fn facts() -> Vec<Fact> {
            [$(facts_of!($kind $name $body)),*].concat()
        }
    };
}

macro_rules! mirror_item {
    (const $type:ident { $($constant:ident = $value:expr,)* }) => {
        $(pub const $constant: $type = $value;)*
    };
    (enum $name:ident $constants:tt) => {
        pub type $name = c_uint;
        mirror_item! { const $name $constants }
    };
    ($kind:ident $name:ident { $($field:ident: $type:ty,)* }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub $kind $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: zero is a valid value of every type that `mirror!` allows in a field.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

#[cfg(test)]
macro_rules! facts_of {
    (const $type:ident { $($constant:ident = $value:expr,)* }) => {
        vec![$((stringify!($constant).to_owned(), $constant as i64)),*]
    };
    (enum $name:ident $constants:tt) => {
        facts_of!(const $name $constants)
    };
    ($kind:ident $name:ident { $($field:ident: $type:ty,)* }) => {{
        let name = stringify!($name);
        let mut facts = vec![
            (format!("sizeof({name})"), size_of::<$name>() as i64),
            (format!("alignof({name})"), align_of::<$name>() as i64),
        ];
        let fields = [$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),*];
        for (field, offset, size) in fields {
            let field = field.trim_start_matches("r#");
            facts.push((format!("offsetof({name}, {field})"), offset as i64));
            facts.push((format!("sizeof({name}::{field})"), size as i64));
        }
        facts
    }};
}
