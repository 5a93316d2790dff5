//! `import-cycles ROOT...` fails if modules import each other in a cycle. Each `ROOT` is a crate's
//! `lib.rs` or `main.rs`.
//!
//! A module depends on the module that defines each item which it imports or names by path. A
//! re-export is no dependency by itself, and `#[cfg(test)]` code is ignored. Cycles are reported
//! between files, and between sibling modules taken together with their submodules.

mod graph;
mod modules;

use std::path::PathBuf;
use std::process::ExitCode;

use crate::modules::ModuleTree;

fn main() -> anyhow::Result<ExitCode> {
    let root_paths = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    anyhow::ensure!(!root_paths.is_empty(), "usage: import-cycles ROOT...");
    let mut exit_code = ExitCode::SUCCESS;
    for root_path in root_paths {
        for cycle in graph::find_cycles(&ModuleTree::read(&root_path)?.list_dependencies()) {
            eprintln!("{}: these imports form a cycle:\n{cycle}", root_path.display());
            exit_code = ExitCode::FAILURE;
        }
    }
    Ok(exit_code)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_cycles(source: &str) -> usize {
        let tree = ModuleTree::from_source(source, "".as_ref()).unwrap();
        graph::find_cycles(&tree.list_dependencies()).len()
    }

    #[test]
    fn a_cycle_is_found_through_re_exports_and_inline_paths() {
        let source = "pub use a::A;
            mod a { pub struct A; fn use_b() { call!(super::b::get_value()); } }
            mod b { use crate::{A as Alias}; pub fn get_value() {} }";
        assert_eq!(count_cycles(source), 1);
        assert_eq!(count_cycles(&source.replace("super::b::get_value()", "")), 0);
    }

    #[test]
    fn a_parent_and_its_child_can_form_a_cycle() {
        assert_eq!(count_cycles("struct P(a::A); mod a { use super::P; pub struct A; }"), 1);
        assert_eq!(
            count_cycles("pub use a::A; struct P; mod a { use super::P; pub struct A; }"),
            0
        );
    }

    #[test]
    fn sibling_directories_can_form_a_cycle_although_their_files_do_not() {
        let source = "mod a { pub mod x { use crate::b::B; } pub mod y { pub struct Y; } }
            mod b { use crate::a::y::Y; pub struct B; }";
        assert_eq!(count_cycles(source), 1);
    }

    #[test]
    fn test_code_is_ignored() {
        let source = "mod a { use crate::b::B; pub struct A; }
            mod b { pub struct B; #[cfg(test)] mod tests { use crate::a::A; } }";
        assert_eq!(count_cycles(source), 0);
    }
}
