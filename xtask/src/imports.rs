//! Finds modules that import each other. Cargo already refuses crates that do.
//!
//! Siblings are compared, each with everything under it. A module may use the items of its parent,
//! so that one type's methods can be spread over a directory. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use syn::visit::{self, Visit};

/// The names from a crate's root down to a module or an item.
type Route = Vec<String>;

#[derive(Default)]
struct Module {
    /// The paths that it names, as they are written.
    paths: Vec<Route>,
    /// The path behind each name that it has a `use` for.
    uses: BTreeMap<String, Route>,
}

#[derive(Default)]
struct Crate(BTreeMap<Route, Module>);

/// Fails if any modules of the crate at `root`, its `lib.rs` or `main.rs`, form a cycle.
pub(crate) fn check(root: &Path) -> Result<()> {
    let mut modules = Crate::default();
    modules.read(root, root.parent().context("a crate has no directory")?, Vec::new())?;
    let cycles: Vec<String> = modules.cycles().iter().map(|cycle| cycle.join(", ")).collect();
    ensure!(
        cycles.is_empty(),
        "in {}, these import each other: {}",
        root.display(),
        cycles.join("; ")
    );
    Ok(())
}

impl Crate {
    /// Reads the module in `file`, whose children are in `dir`.
    fn read(&mut self, file: &Path, dir: &Path, route: Route) -> Result<()> {
        let source = fs::read_to_string(file).with_context(|| file.display().to_string())?;
        let mut module = Module::default();
        for item in syn::parse_file(&source).with_context(|| file.display().to_string())?.items {
            match item {
                syn::Item::Mod(child) if is_test(&child) => {}
                syn::Item::Mod(child) if child.content.is_none() => {
                    let (name, dir) = (child.ident.to_string(), dir.join(child.ident.to_string()));
                    let alone = dir.with_extension("rs");
                    let file = if alone.exists() { alone } else { dir.join("mod.rs") };
                    self.read(&file, &dir, [&route[..], &[name]].concat())?;
                }
                item => module.visit_item(&item),
            }
        }
        self.0.insert(route, module);
        Ok(())
    }

    /// The module that defines what `path` names in the module `from`, if that is in this crate.
    fn resolve(&self, from: &Route, path: &[String], depth: usize) -> Option<Route> {
        let mut at = from.clone();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match (name.as_str(), self.0[&at].uses.get(name)) {
                ("crate", _) => at.clear(),
                ("super", _) => _ = at.pop()?,
                ("self", _) => {}
                _ if self.0.contains_key(&child) => at = child,
                // `use name::name` names another crate, and would lead back to itself.
                (_, Some(used)) if depth < 16 => {
                    return self.resolve(&at, &[used, &path[index + 1..]].concat(), depth + 1);
                }
                _ => return (index > 0).then_some(at),
            }
        }
        Some(at)
    }

    /// Each set of siblings in which every one reaches every other.
    fn cycles(&self) -> BTreeSet<Vec<String>> {
        let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().filter_map(|path| self.resolve(from, path, 0)) {
                if let Some(fork) = from.iter().zip(&to).position(|(one, other)| one != other) {
                    imports
                        .entry(from[..=fork].join("::"))
                        .or_default()
                        .insert(to[..=fork].join("::"));
                }
            }
        }
        let reach = |start| {
            let (mut reached, mut open) = (BTreeSet::new(), Vec::<&String>::from([start]));
            while let Some(module) = open.pop() {
                open.extend(
                    imports.get(module).into_iter().flatten().filter(|it| reached.insert(*it)),
                );
            }
            reached
        };
        let cycle = |start| {
            reach(start).into_iter().filter(|it| reach(it).contains(start)).cloned().collect()
        };
        imports.keys().map(cycle).filter(|cycle: &Vec<_>| !cycle.is_empty()).collect()
    }
}

impl Module {
    fn add_use(&mut self, mut path: Route, tree: &syn::UseTree) {
        let (ident, alias) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            syn::UseTree::Glob(_) => return self.paths.push(path),
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(name) => (&name.ident, Some(name.rename.to_string())),
        };
        path.extend((ident != "self").then(|| ident.to_string()));
        self.uses.extend(alias.or(path.last().cloned()).map(|name| (name, path.clone())));
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_test(module: &syn::ItemMod) -> bool {
    let is_test =
        |list: &syn::MetaList| list.path.is_ident("cfg") && list.tokens.to_string() == "test";
    module.attrs.iter().any(|attribute| attribute.meta.require_list().is_ok_and(is_test))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(files: [(&str, &str); 3]) -> Result<()> {
        let dir = tempfile::tempdir()?;
        fs::create_dir(dir.path().join("b"))?;
        fs::write(dir.path().join("lib.rs"), "mod a; mod b; pub use a::A;")?;
        files.iter().try_for_each(|(name, text)| fs::write(dir.path().join(name), text))?;
        check(&dir.path().join("lib.rs"))
    }

    #[test]
    fn a_cycle_is_found_however_it_is_spelled() {
        let files =
            |c| [("a.rs", "pub struct A(crate::b::B);"), ("b/mod.rs", "mod c;"), ("b/c.rs", c)];
        for back in ["use crate::A;", "use crate::{a::{self}};", "fn f(_: super::super::a::A) {}"] {
            let error = verdict(files(back)).unwrap_err().to_string();
            assert!(error.ends_with("these import each other: a, b"), "{back}: {error}");
        }
        for harmless in
            ["use super::B;", "use other::a::A;", "#[cfg(test)] mod t { use crate::A; }"]
        {
            verdict(files(harmless)).unwrap();
        }
    }
}
