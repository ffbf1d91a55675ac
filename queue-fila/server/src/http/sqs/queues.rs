//! Making, finding, changing and deleting queues.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use felix_fila_wire::fila::{
    Code, WireError,
    admin::{Call, PAGE},
    limits::check_queue,
};
use fila_broker::{Definition, Listing, split_name};
use fila_core::Side;
use serde_json::{Value, json};

use super::{
    Sqs,
    attributes::{self, Values},
    batch,
    error::{Error, Kind, Result, invalid},
    input::Input,
    policies::Redrive,
    tags,
};

impl Sqs {
    /// Succeeds for a queue that exists, if that has the attributes and tags that are given.
    pub(super) async fn create_queue(&self, mut input: Input) -> Result<Value> {
        let name: String = input.required("QueueName")?;
        let (values, tags): (Values, Values) = (input.many("Attributes")?, input.many("tags")?);
        // A form calls them the same as `TagQueue` does.
        let tags = input.optional("Tags")?.unwrap_or(tags);
        self.protection.check(&values)?;
        let is_fifo = values.get("FifoQueue").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let stem = if is_fifo { name.strip_suffix(".fifo") } else { Some(name.as_str()) };
        if name.len() > 80 || !stem.is_some_and(batch::is_plain) {
            return Err(invalid(
                "a queue's name is 1 to 80 letters, digits, - or _, and ends in .fifo if and only \
                 if FifoQueue is true",
            ));
        }
        let mut new = attributes::defaults(&name);
        attributes::apply(&mut new, &values)?;
        tags::add(&mut new, &tags)?;
        self.check_redrive(&new, &values).await?;
        match self.client.create_queue(new).await {
            Err(fault) if fault.code == Code::EXISTS => self.compare(&name, &values, &tags).await?,
            created => created?,
        }
        Ok(json!({ "QueueUrl": self.addresses.url(&name) }))
    }

    async fn compare(&self, name: &str, values: &Values, tags: &Values) -> Result<()> {
        let old = self.client.config(name).await?;
        let mut new = old.definition.clone();
        let differs = |what: &str| {
            Kind::QueueNameExists.because(format!("{name:?} exists with other {what}"))
        };
        attributes::apply(&mut new, values).map_err(|_| differs("attributes"))?;
        let show = |config| attributes::show(config, Side::Main, None, &self.addresses);
        let new = self.client.config_of(new);
        let (before, after) = (show(&old), show(&new));
        if let Some(name) = values.keys().find(|name| before.get(*name) != after.get(*name)) {
            return Err(differs(name));
        }
        let has_tags = tags.iter().all(|(key, value)| old.definition.tags.get(key) == Some(value));
        has_tags.then_some(()).ok_or_else(|| differs("tags"))
    }

    /// Refuses a dead-letter queue that is missing, or is of the other kind.
    async fn check_redrive(&self, source: &Definition, values: &Values) -> Result<()> {
        let policy = values.get("RedrivePolicy").and_then(|text| Redrive::parse(text).ok());
        let Some(target) = policy.as_ref().and_then(|policy| policy.target(source)) else {
            return Ok(());
        };
        let target = self.client.config(target).await.map_err(Error::from);
        let target = target.map_err(|error| error.if_missing(Kind::InvalidParameterValue))?;
        if attributes::is_fifo(&target.definition) != attributes::is_fifo(source) {
            let why = "RedrivePolicy: either both queues are FIFO queues, or neither is";
            return Err(invalid(why));
        }
        Ok(())
    }

    pub(super) async fn queue_url(&self, mut input: Input) -> Result<Value> {
        let name: String = input.required("QueueName")?;
        check_queue(&name).map_err(|why| Kind::QueueDoesNotExist.because(why))?;
        self.client.config(&name).await?;
        Ok(json!({ "QueueUrl": self.addresses.url(&name) }))
    }

    pub(super) async fn list_queues(&self, mut input: Input) -> Result<Value> {
        let prefix = input.many("QueueNamePrefix")?;
        self.list(input, Listing::Prefix(prefix), "QueueUrls").await
    }

    pub(super) async fn list_sources(&self, mut input: Input) -> Result<Value> {
        let name = input.queue()?;
        self.client.config(&name).await?;
        let mut page = self.list(input, Listing::SourcesOf(name), "queueUrls").await?;
        if page.get("queueUrls").is_none() {
            page["queueUrls"] = json!([]);
        }
        Ok(page)
    }

    async fn list(&self, mut input: Input, listing: Listing, field: &str) -> Result<Value> {
        let most = input.number("MaxResults", 1..=PAGE)?;
        let token = BASE64_URL_SAFE_NO_PAD.decode(input.many::<String>("NextToken")?);
        let after = token.ok().and_then(|name| String::from_utf8(name).ok());
        let after = after.ok_or_else(|| invalid("NextToken is not from an earlier answer"))?;
        let count = most.unwrap_or(PAGE) as usize;
        let (names, mut page) =
            (self.client.list_queues(listing, after, count + 1).await?, json!({}));
        if most.is_some() && names.len() > count {
            page["NextToken"] = BASE64_URL_SAFE_NO_PAD.encode(&names[count - 1]).into();
        }
        if !names.is_empty() {
            page[field] = names.iter().take(count).map(|name| self.addresses.url(name)).collect();
        }
        Ok(page)
    }

    pub(super) async fn attributes(&self, mut input: Input) -> Result<Value> {
        let (name, wanted): (_, Vec<String>) = (input.queue()?, input.many("AttributeNames")?);
        if let Some(name) = wanted.iter().find(|name| !attributes::NAMES.contains(&name.as_str())) {
            return Err(Kind::InvalidAttributeName.because(format!("a queue has no {name:?}")));
        }
        let config = self.client.config(&name).await?;
        let counts = match wanted.iter().any(|one| one == "All" || one.starts_with("Approximate")) {
            true => Some(self.client.counts(&name).await?),
            false => None,
        };
        let mut values =
            attributes::show(&config, split_name(&name)?.1, counts.as_ref(), &self.addresses);
        values.retain(|name, _| wanted.iter().any(|one| one == name || one == "All"));
        Ok(if values.is_empty() { json!({}) } else { json!({ "Attributes": values }) })
    }

    pub(super) async fn set_attributes(&self, mut input: Input) -> Result<Value> {
        let (name, values): (_, Values) = (input.queue()?, input.required("Attributes")?);
        self.protection.check(&values)?;
        self.check_redrive(&self.client.config(&name).await?.definition, &values).await?;
        self.edit("update_queue", &name, move |queue| attributes::apply(queue, &values)).await
    }

    pub(super) async fn purge_queue(&self, mut input: Input) -> Result<Value> {
        let queue = input.queue()?;
        self.client.admin::<u64>(&Call::PurgeAll { queue }).await?;
        Ok(json!({}))
    }

    pub(super) async fn delete_queue(&self, mut input: Input) -> Result<Value> {
        let queue = input.queue()?;
        self.client.admin::<()>(&Call::DeleteQueue { queue }).await?;
        Ok(json!({}))
    }

    /// Commits a change to a queue itself, which a dead-letter queue's name cannot stand for.
    pub(super) async fn edit(
        &self,
        operation: &'static str,
        name: &str,
        edit: impl Fn(&mut Definition) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Value> {
        if let (queue, Side::Dead) = split_name(name)? {
            return Err(WireError::invalid(format!("{name:?} is changed with {queue:?}")).into());
        }
        self.client.edit_queue(operation, name, move |queue, _| edit(queue)).await??;
        Ok(json!({}))
    }
}
