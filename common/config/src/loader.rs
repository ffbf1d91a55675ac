//! Stacks the layers and fills a struct from them.

use figment::{Figment, Profile};

#[cfg(any(feature = "toml", feature = "yaml"))]
use crate::File;
use crate::layer::{DEFAULT, Layer, slot};
use crate::{Env, Error, Key, Loaded, Settings, variables};

/// Where one program's settings come from: defaults, then a file, then the environment.
#[derive(Debug)]
#[must_use]
pub struct Loader<'a> {
    prefix: &'a str,
    env: &'a Env,
    allowed: Vec<String>,
    check_unknown: bool,
    file_wins: bool,
    #[cfg(any(feature = "toml", feature = "yaml"))]
    file: Option<File>,
}

impl<'a> Loader<'a> {
    /// Reads the variables of `env` that start with `prefix`, such as `FILA_`.
    pub fn new(prefix: &'a str, env: &'a Env) -> Self {
        Self {
            prefix,
            env,
            allowed: Vec::new(),
            check_unknown: true,
            file_wins: false,
            #[cfg(any(feature = "toml", feature = "yaml"))]
            file: None,
        }
    }

    /// Also reads a file.
    #[cfg(any(feature = "toml", feature = "yaml"))]
    pub fn file(self, file: File) -> Self {
        Self { file: Some(file), ..self }
    }

    /// Puts the file above the environment.
    pub fn file_overrides_env(self) -> Self {
        Self { file_wins: true, ..self }
    }

    /// Lets these variables pass silently: something else reads them.
    pub fn allow(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.allowed.extend(names.into_iter().map(Into::into));
        self
    }

    /// Lets every unknown variable pass silently, for a struct that is one part of a program.
    pub fn allow_unknown(self) -> Self {
        Self { check_unknown: false, ..self }
    }

    /// Sets each key of `config` that a layer names. The others keep the value they came with.
    pub fn load<T: Settings>(self, mut config: T) -> Result<Loaded<T>, Error> {
        let keys = T::keys();
        let (file, file_variable) = self.file_layer(&keys)?;
        let env = self.env.layer(self.prefix, &keys)?;
        let mut warnings = [&file.warnings[..], &env.warnings].concat();
        if self.check_unknown {
            let mut known = variables::<T>(self.prefix);
            known.extend(self.allowed.into_iter().chain(file_variable.map(String::from)));
            self.env.check_unknown(self.prefix, &known, &mut warnings)?;
        }

        let layers = Figment::from(env);
        let layers = if self.file_wins { layers.merge(file) } else { layers.join(file) };
        let mut sources = Vec::with_capacity(keys.len());
        for (key, field) in keys.iter().zip(config.fields_mut()) {
            let slot = slot(key);
            let (Ok(text), Some(layer)) =
                (layers.extract_inner::<String>(&slot), layers.find_metadata(&slot))
            else {
                sources.push(DEFAULT.into());
                continue;
            };
            let source = layer.interpolate(&Profile::Default, &[slot]);
            field
                .assign(&text)
                .map_err(|why| Error::new(format!("{source}: {}: {why}", key.name)))?;
            sources.push(source);
        }
        Ok(Loaded { config, warnings, keys, sources, others: Vec::new() })
    }

    /// The file's values, and the variable that may name it.
    #[cfg_attr(not(any(feature = "toml", feature = "yaml")), expect(unused_variables))]
    fn file_layer(&self, keys: &[Key]) -> Result<(Layer, Option<&'static str>), Error> {
        #[cfg(any(feature = "toml", feature = "yaml"))]
        if let Some(file) = &self.file {
            return Ok((file.layer(self.env, keys)?, file.variable));
        }
        Ok((Layer::new("file"), None))
    }
}
