//! Finds the configuration file and matches what it holds to the declared keys.

mod text;
#[cfg(feature = "toml")]
mod toml;
#[cfg(feature = "yaml")]
mod yaml;

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{nearest, quoted};
use crate::layer::Layer;
use crate::{Env, Error, Key, NotText, decode_text};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A name in a file, and what follows it.
struct Entry {
    name: String,
    line: usize,
    node: Node,
}

/// A value as it was written. Only its key's type says what the text means.
enum Node {
    #[cfg_attr(not(feature = "yaml"), expect(dead_code))]
    Null,
    Text(String),
    List(Vec<Node>),
    Table(Vec<Entry>),
}

/// What is wrong, and on which line.
type SyntaxError = (usize, String);

/// A configuration file's format and where to look for it.
///
/// The first of these is read: the [named](Self::named) path, the path in the
/// [variable](Self::variable), each [default](Self::or_default) that exists.
#[derive(Debug, Clone)]
#[must_use]
pub struct File {
    parse: fn(&str) -> Result<Node, SyntaxError>,
    named: Option<PathBuf>,
    pub(crate) variable: Option<&'static str>,
    defaults: Vec<PathBuf>,
}

impl File {
    /// A YAML file.
    #[cfg(feature = "yaml")]
    pub fn yaml() -> Self {
        Self { parse: yaml::parse, named: None, variable: None, defaults: Vec::new() }
    }

    /// A TOML file.
    #[cfg(feature = "toml")]
    pub fn toml() -> Self {
        Self { parse: toml::parse, named: None, variable: None, defaults: Vec::new() }
    }

    /// The path that the user gave, if any. It must exist.
    pub fn named(self, path: Option<impl AsRef<Path>>) -> Self {
        Self { named: path.map(|path| path.as_ref().into()), ..self }
    }

    /// A variable that may hold the path, which must then exist.
    pub fn variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }

    /// Adds a place where the file may or may not be.
    pub fn or_default(mut self, path: impl Into<PathBuf>) -> Self {
        self.defaults.push(path.into());
        self
    }

    pub(crate) fn layer(&self, env: &Env, keys: &[Key]) -> Result<Layer, Error> {
        let mut layer = Layer::new("file");
        let Some((path, bytes)) = self.find(env)? else { return Ok(layer) };
        // A malformed byte does no harm in a comment, and `Layer::set` refuses it in a value.
        let written = decode_text(&bytes).or_else(NotText::into_lossy);
        let written = &written.map_err(|why| Error::new(format!("{} {why}", path.display())))?;
        let tidied = &text::tidy(written);
        let mut matcher =
            Matcher { path, written, tidied, keys, layer: &mut layer, seen: HashMap::new() };
        let root = (self.parse)(tidied);
        match root.map_err(|(line, why)| matcher.error(line, why))? {
            Node::Null => {}
            Node::Table(entries) => matcher.table("", &entries)?,
            _ => return Err(matcher.error(1, "expected `key: value` lines".into())),
        }
        Ok(layer)
    }

    fn find<'a>(&'a self, env: &'a Env) -> Result<Option<(&'a Path, Vec<u8>)>, Error> {
        let unreadable = |path: &Path, by: &str, error| {
            Error::new(format!("cannot read the config file {}{by}: {error}", path.display()))
        };
        let named = self.named.as_deref().map(|path| (path, String::new())).or_else(|| {
            let variable = self.variable?;
            Some((Path::new(env.get(variable)?), format!(", named by {variable}")))
        });
        if let Some((path, by)) = named {
            return Ok(Some((path, read(path).map_err(|error| unreadable(path, &by, error))?)));
        }
        for path in &self.defaults {
            use io::ErrorKind::{NotADirectory, NotFound};
            match read(path) {
                Ok(bytes) => return Ok(Some((path, bytes))),
                Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
                Err(error) => return Err(unreadable(path, "", error)),
            }
        }
        Ok(None)
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over the limit of 1 MiB"));
    }
    Ok(bytes)
}

/// Walks a file's tables, giving each value to its key.
struct Matcher<'a> {
    path: &'a Path,
    /// The file's text, before and after [`text::tidy`].
    written: &'a str,
    tidied: &'a str,
    keys: &'a [Key],
    layer: &'a mut Layer,
    /// The line of each key met so far.
    seen: HashMap<String, usize>,
}

impl Matcher<'_> {
    fn table(&mut self, section: &str, entries: &[Entry]) -> Result<(), Error> {
        for Entry { name, line, node } in entries {
            let name = format!("{section}{name}");
            if let Some(key) = self.keys.iter().find(|key| key.name == name) {
                self.value(key, *line, node)?;
                continue;
            }
            let section = format!("{name}.");
            match (self.keys.iter().any(|key| key.name.starts_with(&section)), node) {
                (true, Node::Table(entries)) => self.table(&section, entries)?,
                (true, _) => {
                    return Err(self.error(*line, format!("{name} is a section: write [{name}]")));
                }
                (false, _) => return Err(self.error(*line, self.unknown(&name, node))),
            }
        }
        Ok(())
    }

    fn value(&mut self, key: &Key, line: usize, node: &Node) -> Result<(), Error> {
        if let Some(first) = self.seen.insert(key.name.clone(), line) {
            return Err(self.error(line, format!("{} is already set on line {first}", key.name)));
        }
        let text = match node {
            Node::Null => return self.layer.set_blank(key, self.place(line)),
            Node::Text(text) => Some(text.clone()),
            _ => node.joined().filter(|_| key.list),
        };
        let Some(text) = text else {
            let why = format!("{}: expected {}, not a nested value", key.name, key.kind);
            return Err(self.error(line, why));
        };
        if key.verbatim && self.tidied.contains(&text) && !self.written.contains(&text) {
            let why = "holds an invisible character or an unusual space; remove it, or put the \
                       value in straight quotes";
            return Err(self.error(line, format!("{}: {why}", key.name)));
        }
        self.layer.set(key, &text, self.place(line))
    }

    fn unknown(&self, name: &str, node: &Node) -> String {
        let names = || self.keys.iter().map(Key::name);
        let sections = names().filter_map(|name| Some(name.split_once('.')?.0));
        let lower = name.to_lowercase();
        if matches!(node, Node::Table(_))
            && !name.contains('.')
            && let Some((_, section)) = nearest(&lower, sections)
        {
            return format!("unknown section {}; the nearest is [{section}]", quoted(name));
        }
        // A right key under the wrong section, or under none, is nearer than any misspelling.
        let misplaced = names().filter(|real| real.rsplit('.').next() == lower.rsplit('.').next());
        match nearest(&lower, misplaced).or_else(|| nearest(&lower, names())) {
            Some((_, real)) => format!("unknown key {}; the nearest is {real}", quoted(name)),
            None => format!("unknown key {}", quoted(name)),
        }
    }

    fn place(&self, line: usize) -> String {
        format!("{}:{line}", self.path.display())
    }

    fn error(&self, line: usize, why: String) -> Error {
        Error::new(format!("{}: {why}", self.place(line)))
    }
}

impl Node {
    /// A flat list or table as a variable would spell it.
    fn joined(&self) -> Option<String> {
        let items: Option<Vec<_>> = match self {
            Self::List(items) => items.iter().map(|item| Some(item.text()?.into())).collect(),
            Self::Table(entries) => (entries.iter())
                .map(|entry| Some(format!("{}={}", entry.name, entry.node.text()?)))
                .collect(),
            _ => None,
        };
        Some(items?.join(","))
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}
