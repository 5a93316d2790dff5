//! Parses a crate's modules, and resolves each path in them to the module that defines its item.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// The segments of a path, such as `["crate", "store", "View"]`.
pub type ItemPath = Vec<String>;

/// The module `from` uses `item`, which the module `to` defines.
pub struct Dependency {
    pub from: ItemPath,
    pub to: ItemPath,
    pub item: String,
}

#[derive(Default)]
struct Module {
    /// The target of each `use`, by the name that it binds.
    aliases: BTreeMap<String, ItemPath>,
    /// Each path that the module imports privately or writes in its code.
    used_paths: BTreeSet<ItemPath>,
}

/// Every module of one crate, by its path from `crate`.
#[derive(Default)]
pub struct ModuleTree(BTreeMap<ItemPath, Module>);

impl ModuleTree {
    pub fn read(root: &Path) -> Result<Self> {
        Self::from_source(&read_source(root)?, root.parent().unwrap_or(root))
    }

    /// `directory` contains the files of the modules that `source` declares.
    pub fn from_source(source: &str, directory: &Path) -> Result<Self> {
        let mut tree = Self::default();
        tree.add_module(vec!["crate".into()], &syn::parse_file(source)?.items, directory)?;
        Ok(tree)
    }

    pub fn list_dependencies(&self) -> Vec<Dependency> {
        let path_uses = self
            .0
            .iter()
            .flat_map(|(from, module)| module.used_paths.iter().map(move |path| (from, path)));
        path_uses
            .filter_map(|(from, path)| {
                let (to, item) = self.resolve_path(from, path)?;
                Some(Dependency { from: from.clone(), to, item: item? })
            })
            .filter(|dependency| dependency.from != dependency.to)
            .collect()
    }

    fn add_module(&mut self, path: ItemPath, items: &[Item], directory: &Path) -> Result<()> {
        let mut module = Module::default();
        for item in items.iter().filter(|item| !is_test_only(item)) {
            match item {
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let directory = directory.join(&name);
                    let items = match &child.content {
                        Some((_, items)) => items.clone(),
                        None => read_items(&directory)?,
                    };
                    self.add_module([path.clone(), vec![name]].concat(), &items, &directory)?;
                }
                Item::Use(import) => {
                    let bindings = flatten_use(&[], &import.tree);
                    if matches!(import.vis, Visibility::Inherited) {
                        module.used_paths.extend(bindings.iter().map(|(_, path)| path.clone()));
                    }
                    module.aliases.extend(bindings);
                }
                item => collect_paths(item.to_token_stream(), &mut module.used_paths),
            }
        }
        self.0.insert(path, module);
        Ok(())
    }

    /// Resolves `path` relative to `start_module`. Returns the defining module and the item's name,
    /// which is `None` if `path` names a module. Returns `None` for a path into another crate.
    fn resolve_path(
        &self,
        start_module: &ItemPath,
        path: &[String],
    ) -> Option<(ItemPath, Option<String>)> {
        let mut module = start_module.clone();
        for (index, segment) in path.iter().enumerate() {
            let child = [module.clone(), vec![segment.clone()]].concat();
            let alias = self.0.get(&module)?.aliases.get(segment);
            let is_last_segment = index + 1 == path.len();
            match (segment.as_str(), alias) {
                ("crate", _) => module.truncate(1),
                ("super", _) => _ = module.pop(),
                ("self", _) => {}
                // A function may be re-exported under the name of its module.
                _ if self.0.contains_key(&child) && !(is_last_segment && alias.is_some()) => {
                    module = child
                }
                (_, Some(target)) if target[0] != *segment || self.0.contains_key(&child) => {
                    match self.resolve_path(&module, target)? {
                        (target, None) => module = target,
                        item => return Some(item),
                    }
                }
                (_, None) if index > 0 => return Some((module, Some(segment.clone()))),
                _ => return None,
            }
        }
        Some((module, None))
    }
}

fn read_source(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

/// The items of the module in `directory/mod.rs` or `directory.rs`.
fn read_items(directory: &Path) -> Result<Vec<Item>> {
    let mod_rs_path = directory.join("mod.rs");
    let file = if mod_rs_path.exists() { mod_rs_path } else { directory.with_extension("rs") };
    let parse_result = syn::parse_file(&read_source(&file)?);
    Ok(parse_result.with_context(|| format!("cannot parse {}", file.display()))?.items)
}

fn is_test_only(item: &Item) -> bool {
    let attributes = match item {
        Item::Mod(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        _ => return false,
    };
    attributes.iter().any(|attribute| attribute.meta.to_token_stream().to_string() == "cfg (test)")
}

/// Returns each name that `tree` binds, with the path that the name refers to. A glob binds `*`.
fn flatten_use(prefix: &[String], tree: &UseTree) -> Vec<(String, ItemPath)> {
    let append_segment = |segment: &dyn ToString| [prefix, &[segment.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten_use(&append_segment(&path.ident), &path.tree),
        UseTree::Name(name) if name.ident == "self" => Vec::from_iter(
            prefix.last().map(|last_segment| (last_segment.clone(), prefix.to_vec())),
        ),
        UseTree::Name(name) => vec![(name.ident.to_string(), append_segment(&name.ident))],
        UseTree::Rename(name) => vec![(name.rename.to_string(), append_segment(&name.ident))],
        UseTree::Glob(_) => vec![("*".into(), append_segment(&"*"))],
        UseTree::Group(group) => {
            group.items.iter().flat_map(|tree| flatten_use(prefix, tree)).collect()
        }
    }
}

/// Adds the paths in `tokens` to `paths`. Scanning tokens instead of the syntax tree includes the
/// paths in macro calls.
fn collect_paths(tokens: TokenStream, paths: &mut BTreeSet<ItemPath>) {
    let (mut path, mut colon_count, mut is_member) = (ItemPath::new(), 0, false);
    for token in tokens {
        if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
            colon_count += 1;
            continue;
        }
        if !(colon_count == 2 && matches!(token, TokenTree::Ident(_))) {
            paths.insert(std::mem::take(&mut path));
        }
        match &token {
            TokenTree::Ident(name) if !is_member => path.push(name.to_string()),
            TokenTree::Group(group) => collect_paths(group.stream(), paths),
            _ => {}
        }
        is_member = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '.');
        colon_count = 0;
    }
    paths.insert(path);
}
