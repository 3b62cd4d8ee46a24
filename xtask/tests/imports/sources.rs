//! Finds which file of a crate names an item of which other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// A path from the crate's root, such as `["ops", "rows"]`.
pub type Name = Vec<String>;

/// What one file names, outside its tests.
#[derive(Default)]
struct File {
    /// What its `use` lines bring in, by the name that they give it.
    imports: BTreeMap<String, Name>,
    /// All paths but those that it only passes on with `pub use`.
    uses: BTreeSet<Name>,
    /// The depth of inline modules around the item that is being visited.
    depth: usize,
}

/// The files of a crate, by their modules.
pub struct Sources(BTreeMap<Name, File>);

impl Sources {
    /// Reads a library's `src` folder.
    pub fn read(folder: &Path) -> Self {
        let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
        let paths = entries.filter(|entry| entry.file_type().is_file()).map(|it| it.into_path());
        Self::parse(paths.map(|path| {
            let name = path.strip_prefix(folder).unwrap().to_str().unwrap().replace('\\', "/");
            (name, fs::read_to_string(path).unwrap())
        }))
    }

    /// Takes each file's path within `src`, and its text.
    pub fn parse(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let parse = |(path, text): (String, String)| {
            let parts = path.strip_suffix(".rs")?.split('/');
            let module: Name =
                parts.filter(|part| !["lib", "mod"].contains(part)).map(String::from).collect();
            let mut file = File::default();
            file.visit_file(&syn::parse_file(&text).unwrap());
            let is_outside = module.iter().any(|part| part == "bin" || part == "tests");
            (!is_outside).then_some((module, file))
        };
        Self(files.into_iter().filter_map(parse).collect())
    }

    /// Each pair of a file and another that defines something which it names.
    pub fn imports(&self) -> BTreeSet<(&Name, &Name)> {
        let uses =
            self.0.iter().flat_map(|(from, file)| file.uses.iter().map(move |it| (from, it)));
        uses.filter_map(|(from, path)| Some((from, self.definer(from, path)?)))
            .filter(|(from, to)| from != to)
            .collect()
    }

    /// The file that defines what `path` means in `module`, or none if that is outside the crate.
    fn definer(&self, module: &[String], path: &[String]) -> Option<&Name> {
        let (module, file) = self.0.get_key_value(module)?;
        let Some((first, rest)) = path.split_first() else { return Some(module) };
        let child = [&module[..], &path[..1]].concat();
        match first.as_str() {
            "crate" => self.definer(&[], rest),
            "super" => self.definer(&module[..module.len() - 1], rest),
            "self" => self.definer(module, rest),
            // A function may have the name of the module that it comes from.
            _ if self.0.contains_key(&child) => self.definer(&child, rest),
            _ => match file.imports.get(first) {
                Some(source) if source[0] == *first => None,
                Some(source) => self.definer(module, &[source, rest].concat()),
                None => Some(module),
            },
        }
    }
}

impl File {
    fn add_use(&mut self, mut path: Name, tree: &UseTree, is_passed_on: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_passed_on);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.add_use(path.clone(), it, is_passed_on));
            }
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(name) => (name.ident.to_string(), Some(name.rename.to_string())),
            UseTree::Glob(_) => ("self".into(), Some("*".into())),
        };
        path.extend((last != "self").then_some(last));
        let path = self.outside_inline_modules(path);
        let name = alias.or(path.last().cloned()).unwrap_or_default();
        if !is_passed_on {
            self.uses.insert(path.clone());
        }
        self.imports.insert(name, path);
    }

    fn outside_inline_modules(&self, mut path: Name) -> Name {
        let steps = path.iter().take(self.depth).take_while(|&part| part == "super").count();
        path.split_off(steps)
    }
}

impl Visit<'_> for File {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            self.depth += 1;
            visit::visit_item_mod(self, item);
            self.depth -= 1;
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Name::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let name: Name = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        // A lone lower-case name may be a variable.
        if name.len() > 1 || name[0].starts_with(char::is_uppercase) {
            self.uses.insert(self.outside_inline_modules(name));
        }
        visit::visit_path(self, path);
    }
}
