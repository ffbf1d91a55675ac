//! Every public function of the SDK is called in an example of its own. One that takes only `&self`
//! and is not async may be called in its type's instead. The doctests compile them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Lit, Meta, ReturnType, Signature, Visibility};

/// A public function, or one entry of a macro that declares them.
struct Function {
    owner: String,
    /// Its name, or all the words of an entry.
    names: Vec<String>,
    docs: String,
    is_getter: bool,
}

#[derive(Default)]
struct Api {
    functions: Vec<Function>,
    type_docs: BTreeMap<String, String>,
    /// The type whose methods are being visited.
    owner: String,
    /// The macros that take the names of their functions as arguments.
    generators: Vec<String>,
}

/// The functions in `source` that have no example, and how many it has in all.
fn lacking(source: &str) -> (Vec<String>, usize) {
    let mut api = Api::default();
    api.visit_file(&syn::parse_file(source).unwrap());
    let is_shown = |function: &&Function| {
        let shared = api.type_docs.get(&function.owner).filter(|_| function.is_getter);
        let mut docs = shared.into_iter().chain([&function.docs]);
        docs.any(|docs| function.names.iter().any(|name| calls(docs, name)))
    };
    let lacking = api.functions.iter().filter(|function| !is_shown(function));
    let name = |function: &Function| format!("{}::{}", function.owner, function.names[0]);
    (lacking.map(name).collect(), api.functions.len())
}

/// Whether a visible line of an example that is compiled uses the function `name`.
fn calls(docs: &str, name: &str) -> bool {
    let blocks = docs.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let compiled = blocks.filter(|(kind, _)| ["", "no_run"].contains(kind));
    let lines = compiled.flat_map(|(_, code)| code.lines().map(str::trim));
    let mut code = lines.filter(|line| !line.starts_with("# "));
    code.any(|line| {
        let line = line.split(" // ").next().filter(|line| !line.starts_with("//")).unwrap_or("");
        line.match_indices(name).any(|(at, _)| {
            let (before, after) = (&line[..at], &line[at + name.len()..]);
            before.ends_with(['.', ':']) && after.starts_with(['(', ':', ')'])
        })
    })
}

/// The text of the doc comments, or `None` for `#[doc(hidden)]`.
fn docs<'a>(attributes: impl IntoIterator<Item = &'a Meta>) -> Option<String> {
    let mut text = String::new();
    for meta in attributes.into_iter().filter(|meta| meta.path().is_ident("doc")) {
        match meta {
            Meta::List(list) if list.tokens.to_string() == "hidden" => return None,
            Meta::NameValue(syn::MetaNameValue { value: Expr::Lit(value), .. }) => {
                if let Lit::Str(line) = &value.lit {
                    text += &(line.value() + "\n");
                }
            }
            _ => {}
        }
    }
    Some(text)
}

fn item_docs(attributes: &[Attribute]) -> Option<String> {
    docs(attributes.iter().map(|attribute| &attribute.meta))
}

/// The attributes among a macro's tokens, at any depth.
fn attributes(tokens: &[TokenTree]) -> Vec<Meta> {
    let of_group = |token: &TokenTree| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => {
            syn::parse2(group.stream()).into_iter().collect()
        }
        TokenTree::Group(group) => attributes(&Vec::from_iter(group.stream())),
        _ => Vec::new(),
    };
    tokens.iter().flat_map(of_group).collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

impl Api {
    fn function(&mut self, attributes: &[Attribute], vis: &Visibility, sig: &Signature) {
        let (Visibility::Public(_), Some(docs)) = (vis, item_docs(attributes)) else { return };
        let only_looks = |it: &syn::Receiver| it.reference.is_some() && it.mutability.is_none();
        let is_getter = sig.inputs.len() == 1
            && sig.receiver().is_some_and(only_looks)
            && sig.asyncness.is_none()
            && !matches!(sig.output, ReturnType::Default);
        let (owner, names) = (self.owner.clone(), vec![sig.ident.to_string()]);
        self.functions.push(Function { owner, names, docs, is_getter });
    }

    fn in_macro(&mut self, owner: &str, names: Vec<String>, tokens: &[TokenTree]) {
        if let Some(docs) = docs(&attributes(tokens)) {
            let owner = format!("{owner}!");
            self.functions.push(Function { owner, names, docs, is_getter: false });
        }
    }

    /// Finds each `pub fn` in the definition of the macro `name`, which `syn` leaves as tokens.
    fn definition(&mut self, name: &str, tokens: TokenStream) {
        let (tokens, mut start) = (Vec::from_iter(tokens), 0);
        for (at, token) in tokens.iter().enumerate() {
            let mut qualifiers = tokens[..at].iter().rev();
            if let TokenTree::Group(group) = token {
                self.definition(name, group.stream());
                if group.delimiter() == Delimiter::Brace {
                    start = at + 1;
                }
            } else if is(token, "fn")
                && qualifiers
                    .find(|it| !is(it, "async") && !is(it, "const"))
                    .is_some_and(|it| is(it, "pub"))
            {
                match &tokens[at + 1] {
                    TokenTree::Ident(function) => {
                        self.in_macro(name, vec![function.to_string()], &tokens[start..at]);
                    }
                    _ => self.generators.push(name.into()),
                }
            }
        }
    }
}

impl Visit<'_> for Api {
    fn visit_item_struct(&mut self, item: &syn::ItemStruct) {
        self.type_docs.insert(item.ident.to_string(), item_docs(&item.attrs).unwrap_or_default());
    }

    fn visit_item_enum(&mut self, item: &syn::ItemEnum) {
        self.type_docs.insert(item.ident.to_string(), item_docs(&item.attrs).unwrap_or_default());
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let syn::Type::Path(owner) = &*item.self_ty {
            self.owner = owner.path.segments.last().unwrap().ident.to_string();
        }
        visit::visit_item_impl(self, item);
        self.owner.clear();
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        self.function(&item.attrs, &item.vis, &item.sig);
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        self.function(&item.attrs, &item.vis, &item.sig);
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        match &item.ident {
            Some(name) => self.definition(&name.to_string(), item.mac.tokens.clone()),
            None => self.visit_macro(&item.mac),
        }
    }

    /// Takes each entry of a generator, up to its `;`, for a function.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let name = call.path.segments.last().unwrap().ident.to_string();
        if self.generators.contains(&name) {
            let tokens = Vec::from_iter(call.tokens.clone());
            for entry in tokens.split(|token| is(token, ";")).filter(|entry| !entry.is_empty()) {
                let words = entry.iter().skip_while(|it| !matches!(it, TokenTree::Ident(_)));
                let words = words.take_while(|it| matches!(it, TokenTree::Ident(_)));
                self.in_macro(&name, words.map(ToString::to_string).collect(), entry);
            }
        }
    }
}

#[test]
fn every_public_function_has_an_example() {
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    let (mut missing, mut total) = (Vec::new(), 0);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let (names, count) = lacking(&fs::read_to_string(&path).unwrap());
            missing.extend(names.iter().map(|name| format!("{}: {name}", path.display())));
            total += count;
        }
    }
    assert!(total > 300, "only {total} functions were found");
    assert!(missing.is_empty(), "no example calls these:\n{}", missing.join("\n"));
}

#[test]
fn the_check_finds_each_way_to_lack_an_example() {
    let source = r#"
        /// ```
        /// queue.len(); queue.push(1);
        /// ```
        pub struct Queue;
        impl Queue {
            pub fn len(&self) -> usize {}
            pub fn name(&self) -> &str {}
            pub fn push(&self, item: u8) {}
            /// ```no_run
            /// queue.pop();
            /// ```
            pub fn pop(&mut self) {}
            /// ```ignore
            /// queue.ignored();
            /// ```
            pub fn ignored(self) {}
            /// ```
            /// # queue.unseen();
            /// queue.pop(); // or queue.unseen()
            /// ```
            pub fn unseen(self) {}
            #[doc(hidden)]
            pub fn hidden(self) {}
            pub(crate) fn private(self) {}
        }
        pub fn free() {}
        macro_rules! options { () => {
            /// ```
            /// message.key(1);
            /// ```
            pub fn key(self) {}
            pub async fn delay(self) {}
        } }
        macro_rules! setters { ($($name:ident;)*) => { $(pub fn $name(self) {})* } }
        setters! {
            /// ```
            /// schedule.cron(1);
            /// ```
            cron;
            every;
        }
    "#;
    let methods = ["name", "push", "ignored", "unseen"].map(|name| format!("Queue::{name}"));
    let others = ["::free", "options!::delay", "setters!::every"].map(String::from);
    assert_eq!(lacking(source).0, [&methods[..], &others].concat());
}
