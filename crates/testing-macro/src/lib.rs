//! The `#[test]` of `hipshare-testing`. An attribute must have a crate of its own.

use proc_macro::{TokenStream, TokenTree};

/// Lists a function with no arguments and no result as a test.
#[proc_macro_attribute]
pub fn test(_arguments: TokenStream, function: TokenStream) -> TokenStream {
    let is_keyword = |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word.to_string() == "fn");
    let name = function.clone().into_iter().skip_while(|token| !is_keyword(token)).nth(1);
    let listing = format!("::hipshare_testing::list!({});", name.expect("#[test] belongs on a function"));
    [function, listing.parse().expect("the listing is Rust")].into_iter().collect()
}
