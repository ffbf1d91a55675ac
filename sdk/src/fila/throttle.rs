//! Rate limits, and the values of a message that key them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use felix_fila_wire::fila::settings as wire;

use super::time::millis;

/// A named rate limit on deliveries. One name is one limit, across queues and consumers.
///
/// A message that it holds back takes no lease and no attempt, and delays no other bucket.
///
/// ```
/// use felix_fila::fila::{Selector, Throttle};
/// use std::time::Duration;
///
/// let per_tenant = Throttle::named("crm-api")
///     .limit(10, Duration::from_secs(1))
///     .limit(5000, Duration::from_secs(3600))
///     .by(Selector::Key);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Throttle {
    /// Its name.
    pub name: String,
    /// The limits, which all hold at once.
    pub limits: Vec<Limit>,
    /// The values that make up a bucket's key. With none, there is one bucket.
    pub by: Vec<Selector>,
    /// Whether a message that lacks one of those values goes unthrottled.
    pub skip_missing: bool,
    /// Whether its limits count the messages' costs, not deliveries.
    pub cost: bool,
}

/// At most `count` deliveries in any `window`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    /// How many.
    pub count: u32,
    /// In how long.
    pub window: Duration,
}

impl Throttle {
    /// A throttle that still needs at least one [`limit`](Self::limit).
    ///
    /// ```no_run
    /// # use {felix_fila::fila::Throttle, std::time::Duration};
    /// # fn example(fila: felix_fila::fila::Client) {
    /// // Both queues draw on the same 100 a second.
    /// let smtp = Throttle::named("smtp").limit(100, Duration::from_secs(1));
    /// let receipts = fila.worker("receipts").throttle(smtp.clone());
    /// let digests = fila.worker("digests").throttle(smtp);
    /// # }
    /// ```
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            limits: Vec::new(),
            by: Vec::new(),
            skip_missing: false,
            cost: false,
        }
    }

    /// Allows at most `count` deliveries in any `window`. A throttle has up to 8 limits.
    ///
    /// ```
    /// # use {felix_fila::fila::Throttle, std::time::Duration};
    /// let (second, day) = (Duration::from_secs(1), Duration::from_secs(86_400));
    /// let sms = Throttle::named("sms").limit(10, second).limit(50_000, day);
    /// ```
    pub fn limit(mut self, count: u32, window: Duration) -> Self {
        self.limits.push(Limit { count, window });
        self
    }

    /// Gives each value of `part` its own bucket. With several parts, each combination has one.
    ///
    /// ```
    /// # use {felix_fila::fila::{Selector, Throttle}, std::time::Duration};
    /// let each_tenant = Throttle::named("crm").limit(5, Duration::from_secs(1)).by(Selector::Key);
    /// ```
    pub fn by(mut self, part: Selector) -> Self {
        self.by.push(part);
        self
    }

    /// Lets messages that lack a part of the key go unthrottled. By default they share one bucket.
    ///
    /// ```
    /// # use {felix_fila::fila::{Selector, Throttle}, std::time::Duration};
    /// // Only the messages that name a host are limited.
    /// let crawl = Throttle::named("crawl").limit(1, Duration::from_secs(1));
    /// let crawl = crawl.by(Selector::header("host")).skip_missing();
    /// ```
    pub fn skip_missing(mut self) -> Self {
        self.skip_missing = true;
        self
    }

    /// Counts each delivery as its message's [cost](super::Enqueue::cost).
    ///
    /// ```
    /// # use {felix_fila::fila::Throttle, std::time::Duration};
    /// let tokens = Throttle::named("tokens").limit(90_000, Duration::from_secs(60)).cost();
    /// ```
    pub fn cost(mut self) -> Self {
        self.cost = true;
        self
    }

    pub(super) fn into_wire(self) -> wire::Throttle {
        let limit =
            |limit: Limit| wire::Limit { count: limit.count, window_ms: millis(limit.window) };
        wire::Throttle {
            name: self.name,
            limits: self.limits.into_iter().map(limit).collect(),
            by: self.by.into_iter().map(Selector::into_wire).collect(),
            skip_missing: self.skip_missing,
            cost: self.cost,
        }
    }

    pub(super) fn from_wire(throttle: wire::Throttle) -> Self {
        Self {
            name: throttle.name,
            limits: throttle.limits.into_iter().map(Limit::from_wire).collect(),
            by: throttle.by.into_iter().map(Selector::from_wire).collect(),
            skip_missing: throttle.skip_missing,
            cost: throttle.cost,
        }
    }
}

impl Limit {
    pub(super) fn from_wire(limit: wire::Limit) -> Self {
        Self { count: limit.count, window: Duration::from_millis(limit.window_ms) }
    }
}

/// One value of a message. Its text form is `key`, `header:NAME` or `attribute:NAME`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Selector {
    /// Its fairness key.
    Key,
    /// One of its headers.
    Header(String),
    /// An attribute that the queue's `on_enqueue` hook gave it.
    Attribute(String),
}

impl Selector {
    /// The header called `name`.
    ///
    /// ```
    /// # use felix_fila::fila::Selector;
    /// assert_eq!(Selector::header("host"), "header:host".parse()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn header(name: impl Into<String>) -> Self {
        Self::Header(name.into())
    }

    /// The attribute called `name`.
    ///
    /// ```
    /// # use {felix_fila::fila::{Selector, Throttle}, std::time::Duration};
    /// // The hook returns `{ attributes = { domain = … } }`.
    /// let smtp = Throttle::named("smtp").limit(5, Duration::from_secs(1));
    /// let each_domain = smtp.by(Selector::attribute("domain"));
    /// ```
    pub fn attribute(name: impl Into<String>) -> Self {
        Self::Attribute(name.into())
    }

    pub(super) fn into_wire(self) -> wire::Selector {
        match self {
            Self::Key => wire::Selector::Key,
            Self::Header(name) => wire::Selector::Header(name),
            Self::Attribute(name) => wire::Selector::Attribute(name),
        }
    }

    pub(super) fn from_wire(selector: wire::Selector) -> Self {
        match selector {
            wire::Selector::Key => Self::Key,
            wire::Selector::Header(name) => Self::Header(name),
            wire::Selector::Attribute(name) => Self::Attribute(name),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.clone().into_wire().fmt(f)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self::from_wire)
    }
}
