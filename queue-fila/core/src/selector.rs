//! Picking out the value of a message that orders or throttles it.

use crate::Key;

/// One value of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    /// Its fairness key.
    Key,
    /// One of its headers.
    Header(String),
    /// One of the attributes that a hook gave it.
    Attribute(String),
}

impl Selector {
    /// The value, if the message has it.
    pub fn select<'a>(&self, key: &'a Key, fields: &'a dyn Fields) -> Option<&'a str> {
        match self {
            Self::Key => key.name(),
            Self::Header(name) => fields.header(name),
            Self::Attribute(name) => fields.attribute(name),
        }
    }
}

/// The values of a message that are kept on disk.
pub trait Fields {
    /// The header called `name`.
    fn header(&self, name: &str) -> Option<&str>;
    /// The attribute called `name`.
    fn attribute(&self, name: &str) -> Option<&str>;
}

/// A message with no headers and no attributes.
impl Fields for () {
    fn header(&self, _: &str) -> Option<&str> {
        None
    }

    fn attribute(&self, _: &str) -> Option<&str> {
        None
    }
}
