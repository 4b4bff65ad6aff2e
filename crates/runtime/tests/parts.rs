//! Keeps the walls between the runtime's parts: imports run one way, and no part adds methods to another's types.
//!
//! A part is a module at the crate's root. Tokens are read, not a syntax tree, so that paths inside macros count.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::tarjan_scc;
use petgraph::prelude::DiGraphMap;
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// What one part's files say.
#[derive(Default)]
struct Part {
    /// The names that it takes from the crate's root: parts, and what the root exports from them.
    imports: BTreeSet<String>,
    types: BTreeSet<String>,
    /// The root exports these.
    macros: Vec<String>,
    /// The types that it has an `impl` of, traits aside.
    extends: BTreeSet<String>,
}

impl Part {
    /// Reads tokens whose paths start `depth` below the crate's root.
    fn read(&mut self, tokens: TokenStream, depth: usize) {
        let trees: Vec<TokenTree> = tokens.into_iter().filter(|tree| tree.to_string() != ":").collect();
        let words: Vec<String> = trees.iter().map(word).collect();
        for (at, tree) in trees.iter().enumerate() {
            let supers = words[..at].iter().rev().take_while(|word| *word == "super").count();
            let previous = at.checked_sub(1).map_or("", |at| &words[at]);
            if previous == "crate" || supers == depth {
                self.imports.extend(first_names(tree));
            }
            if ["struct", "enum", "trait", "type"].contains(&previous) {
                self.types.insert(words[at].clone());
            }
            if at >= 2 && words[at - 2] == "macro_rules" {
                self.macros.push(words[at].clone());
            }
            if words[at] == "impl" && ["", "{}", "[]", ";"].contains(&previous) {
                self.extends.extend(extended_type(&words[at + 1..]));
            }
            if let TokenTree::Group(group) = tree {
                let is_module = at >= 2 && words[at - 2] == "mod";
                if supers < depth {
                    self.read(group.stream(), depth + usize::from(is_module) - supers);
                }
            }
        }
    }
}

/// A token's text. A group is its two brackets.
fn word(tree: &TokenTree) -> String {
    match tree {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => "{}".into(),
        TokenTree::Group(_) => "[]".into(),
        other => other.to_string(),
    }
}

/// `a` of `a`, and `a` and `c` of `{a::b, c}`.
fn first_names(tree: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = tree else { return vec![word(tree)] };
    let words: Vec<String> = group.stream().into_iter().map(|tree| word(&tree)).collect();
    words.split(|word| word == ",").filter_map(|path| path.first().cloned()).collect()
}

/// `T` of `impl<A> path::T<A> {`, given the words after `impl`. None if it implements a trait.
fn extended_type(words: &[String]) -> Option<String> {
    let (mut nesting, mut name) = (0, None);
    for word in words {
        match word.as_str() {
            "{}" | "where" => return name,
            "for" => return None,
            "<" => nesting += 1,
            ">" => nesting -= 1,
            _ if nesting == 0 && word.starts_with(char::is_uppercase) => name = Some(word.clone()),
            _ => {}
        }
    }
    None
}

/// Says what is wrong with a crate, given each source file's path below `src`, and its text.
fn faults<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let mut parts = BTreeMap::<&str, Part>::new();
    let mut homes = BTreeMap::<&str, &str>::new();
    for (path, text) in files {
        let module = path.trim_end_matches(".rs").trim_end_matches("/mod");
        let name = module.split('/').next().unwrap();
        if module == "lib" {
            for export in text.split("pub use ").skip(1) {
                let path = export
                    .split(';')
                    .next()
                    .unwrap()
                    .trim_start_matches("crate::")
                    .trim_start_matches("self::");
                let mut names = path.split(|c: char| !c.is_alphanumeric() && c != '_');
                let home = names.next().unwrap();
                homes.extend(names.map(|name| (name, home)));
            }
        } else {
            homes.insert(name, name);
            parts.entry(name).or_default().read(text.parse().unwrap(), module.split('/').count());
        }
    }

    let mut faults = Vec::new();
    let mut imports = DiGraphMap::<&str, ()>::new();
    for (name, part) in &parts {
        homes.extend(part.macros.iter().map(|made| (made.as_str(), *name)));
    }
    for (name, part) in &parts {
        for import in &part.imports {
            match homes.get(import.as_str()) {
                Some(home) => _ = imports.add_edge(name, home, ()),
                None => faults.push(format!("{name} imports {import}, which is no part's")),
            }
        }
        for foreign in part.extends.difference(&part.types) {
            if parts.values().any(|other| other.types.contains(foreign)) {
                faults.push(format!("{name} adds methods to {foreign}"));
            }
        }
    }
    for mut cycle in tarjan_scc(&imports).into_iter().filter(|cycle| cycle.len() > 1) {
        cycle.sort();
        faults.push(format!("{} import each other", cycle.join(", ")));
    }
    faults
}

#[test]
fn the_parts_keep_their_walls() {
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new("src") {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix("src").unwrap().display().to_string();
            files.insert(name, std::fs::read_to_string(path).unwrap());
        }
    }
    assert!(files.contains_key("memory/mod.rs"));
    assert_eq!(faults(files.iter().map(|(path, text)| (path.as_str(), text.as_str()))), [""; 0]);
}

/// The faults of a crate in which `top` imports `middle` and that imports `low`, with one more file in `low`.
fn faults_with(text: &str) -> Vec<String> {
    faults([
        ("lib.rs", "mod low; mod middle; mod top; pub use top::Top; pub use crate::top::{Other};"),
        ("top.rs", "use crate::middle::Middle; pub struct Top; pub struct Other;"),
        ("middle.rs", "pub struct Middle(super::low::Low);"),
        ("low/mod.rs", "mod more; pub(crate) struct Low<T>(T);"),
        ("low/more.rs", text),
    ])
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    for import in [
        "use crate::top::Top;",
        "use crate::Top;",
        "use crate::{low::Low, Other};",
        "use super::super::top;",
        "use super::{Low, super::top};",
        "mod inner { use super::super::super::Top; }",
        "fn f() { println!(\"{}\", crate::top::NAME); }",
    ] {
        assert_eq!(faults_with(import), ["low, middle, top import each other"], "{import}");
    }
    assert_eq!(faults_with("use crate::*;"), ["low imports *, which is no part's"]);
}

#[test]
fn methods_on_another_parts_type_are_found() {
    assert_eq!(faults_with("impl<T: Copy> Middle<T> {}"), ["low adds methods to Middle"]);
}

#[test]
fn a_part_may_use_itself() {
    let text = "use super::Low; impl<T> Low<T> { fn f(_: impl Copy) {} } impl Trait for Vec<u8> {}
        mod tests { use super::super::*; } // crate::top";
    assert_eq!(faults_with(text), [""; 0]);
}
