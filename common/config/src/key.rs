//! What a declaration says about a key, and how the loader reaches its field.

use crate::{Error, Json, Value};

/// A struct of keys, made by [`settings!`](crate::settings) or [`sections!`](crate::sections).
///
/// All three lists are in the order of declaration.
pub trait Settings {
    /// The declarations.
    fn keys() -> Vec<Key>;
    /// The field of each key.
    fn fields(&self) -> Vec<&dyn Field>;
    /// The field of each key, to be set.
    fn fields_mut(&mut self) -> Vec<&mut dyn Field>;
}

/// A [`Value`] with its type erased.
pub trait Field {
    /// Replaces the value with what `text` says.
    fn assign(&mut self, text: &str) -> Result<(), String>;
    /// See [`Value::show`].
    fn shown(&self) -> Json;
    /// See [`Value::magnitude`].
    fn measured(&self) -> Option<u128>;
}

impl<T: Value> Field for T {
    fn assign(&mut self, text: &str) -> Result<(), String> {
        T::parse(text).map(|value| *self = value)
    }

    fn shown(&self) -> Json {
        self.show()
    }

    fn measured(&self) -> Option<u128> {
        self.magnitude()
    }
}

/// One key's declaration.
#[derive(Debug, Clone)]
pub struct Key {
    pub(crate) name: String,
    pub(crate) doc: &'static str,
    pub(crate) kind: String,
    pub(crate) default: String,
    pub(crate) secret: bool,
    #[cfg_attr(not(any(feature = "toml", feature = "yaml")), expect(dead_code))]
    pub(crate) list: bool,
    #[cfg_attr(not(any(feature = "toml", feature = "yaml")), expect(dead_code))]
    pub(crate) verbatim: bool,
    min: Option<Bound>,
    max: Option<Bound>,
    env: Option<&'static str>,
    aliases: &'static [&'static str],
    /// Parses text as the key's type, and gives its magnitude.
    measure: fn(&str) -> Result<Option<u128>, String>,
}

#[derive(Debug, Clone)]
struct Bound {
    text: String,
    magnitude: u128,
}

/// The calls that [`settings!`](crate::settings) expands to.
#[doc(hidden)]
impl Key {
    pub fn new<T: Value>(name: &str, doc: &'static str, default: impl ToString) -> Self {
        Self {
            name: name.into(),
            doc: doc.trim(),
            kind: T::kind(),
            default: default.to_string(),
            secret: T::SECRET,
            list: T::LIST,
            verbatim: T::VERBATIM,
            min: None,
            max: None,
            env: None,
            aliases: &[],
            measure: |text| T::parse(text).map(|value| value.magnitude()),
        }
    }

    pub fn declared<T: Value>(name: &str, default: impl ToString) -> T {
        T::parse(&default.to_string()).unwrap_or_else(|why| panic!("the default of {name}: {why}"))
    }

    pub fn min(self, min: impl ToString) -> Self {
        Self { min: Some(self.bound(min.to_string())), ..self }
    }

    pub fn max(self, max: impl ToString) -> Self {
        Self { max: Some(self.bound(max.to_string())), ..self }
    }

    pub fn env(self, variable: &'static str) -> Self {
        Self { env: Some(variable), ..self }
    }

    pub fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub fn within(self, section: &str) -> Self {
        Self { name: format!("{section}.{}", self.name), ..self }
    }
}

impl Key {
    /// The key as users write it, with a dot after its section.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The variables that set this key; the first one present wins.
    pub fn variables(&self, prefix: &str) -> Vec<String> {
        let derived = || variable_name(prefix, &self.name);
        let first = self.env.map_or_else(derived, String::from);
        std::iter::once(first).chain(self.aliases.iter().map(|&alias| alias.into())).collect()
    }

    /// Whether `text` is a value of this key's type, within its range.
    pub(crate) fn check(&self, text: &str) -> Result<(), String> {
        self.check_range((self.measure)(text)?)
    }

    /// The range in words, if there is one.
    pub(crate) fn range(&self) -> Option<String> {
        match (&self.min, &self.max) {
            (Some(min), Some(max)) => Some(format!("from {} to {}", min.text, max.text)),
            (Some(min), None) => Some(format!("at least {}", min.text)),
            (None, Some(max)) => Some(format!("at most {}", max.text)),
            (None, None) => None,
        }
    }

    fn check_range(&self, magnitude: Option<u128>) -> Result<(), String> {
        let Some(value) = magnitude else { return Ok(()) };
        let outside = self.min.as_ref().is_some_and(|min| value < min.magnitude)
            || self.max.as_ref().is_some_and(|max| value > max.magnitude);
        self.range().filter(|_| outside).map_or(Ok(()), |range| Err(format!("must be {range}")))
    }

    fn bound(&self, text: String) -> Bound {
        match (self.measure)(&text) {
            Ok(Some(magnitude)) => Bound { text, magnitude },
            _ => panic!("{text} cannot be a bound of {}", self.name),
        }
    }
}

/// Checks the declared ranges of a struct whose fields were set in code.
pub fn validate<T: Settings>(config: &T) -> Result<(), Error> {
    T::keys().iter().zip(config.fields()).try_for_each(|(key, field)| {
        let wrong = |why| Error::new(format!("{} = {}: {why}", key.name, field.shown()));
        key.check_range(field.measured()).map_err(wrong)
    })
}

/// Every variable that `T` reads, for another loader's [`allow`](crate::Loader::allow).
pub fn variables<T: Settings>(prefix: &str) -> Vec<String> {
    T::keys().iter().flat_map(|key| key.variables(prefix)).collect()
}

/// The variable that is derived from `key`: `FILA_AUTH_ENABLED` for `FILA_` and `auth.enabled`.
pub fn variable_name(prefix: &str, key: &str) -> String {
    format!("{prefix}{}", key.replace('.', "_").to_uppercase())
}
