//! API keys, and the keys that stand for client certificates.

use std::time::SystemTime;

use felix_fila_wire::fila::admin::Call;
use felix_fila_wire::fila::keys as wire;

use super::Admin;
use crate::fila::AdminError;
use crate::fila::error::CallError;
use crate::fila::time::from_unix;

/// An API key that has just been made. Its `Debug` hides the secret.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NewKey {
    /// What names it in listings and in the broker's log.
    pub id: String,
    secret: wire::Secret,
}

impl NewKey {
    /// What a client gives as its [`api_key`](crate::fila::ClientBuilder::api_key). The broker
    /// keeps only a hash, and cannot show it again.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let key = admin.create_key("shop", ["produce:emails"]).await?;
    /// let shop = Client::builder().api_key(key.secret()).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn secret(&self) -> &str {
        &self.secret.0
    }
}

/// A key, without its secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeySummary {
    /// Its id.
    pub id: String,
    /// What it is for, or the name in its certificates.
    pub name: String,
    /// It stands for client certificates, and has no secret.
    pub certificate: bool,
    /// It signs SQS requests, and does nothing else.
    pub sqs: bool,
    /// What it may do.
    pub grants: Vec<String>,
    /// When it was made.
    pub created_at: SystemTime,
}

/// These calls need the grant `admin:*`, and give no grant that the caller does not hold.
impl Admin {
    /// Makes an API key. A grant is a kind and a pattern, such as `produce:emails.*`.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let key = admin.create_key("mailer", ["consume:emails", "throttle:smtp"]).await?;
    /// let mailer = felix_fila::fila::Client::builder().api_key(key.secret()).connect().await?;
    /// admin.revoke_key(&key.id).await?;
    /// # Ok(()) }
    /// ```
    pub async fn create_key(
        &self,
        name: &str,
        grants: impl IntoIterator<Item: Into<String>>,
    ) -> Result<NewKey, AdminError> {
        self.mint(name.into(), texts(grants), false).await
    }

    /// Makes a key for SQS clients, which take its id as their access key id and its secret as
    /// their secret access key. The broker needs `auth.sqs_master_key_file`.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let key = admin.create_sqs_key("celery", ["produce:tasks", "consume:tasks"]).await?;
    /// println!("AWS_ACCESS_KEY_ID={} AWS_SECRET_ACCESS_KEY={}", key.id, key.secret());
    /// # Ok(()) }
    /// ```
    pub async fn create_sqs_key(
        &self,
        name: &str,
        grants: impl IntoIterator<Item: Into<String>>,
    ) -> Result<NewKey, AdminError> {
        self.mint(name.into(), texts(grants), true).await
    }

    async fn mint(
        &self,
        name: String,
        grants: Vec<String>,
        sqs: bool,
    ) -> Result<NewKey, AdminError> {
        let call = Call::CreateKey { name, grants, certificate: false, sqs };
        let wire::NewKey { id, secret } = self.call(call).await?;
        Ok(NewKey { id, secret: secret.ok_or_else(CallError::misanswered)? })
    }

    /// Makes the key of the client certificates that bear `name`, and gives its id.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let id = admin.create_certificate_key("mailer.internal", ["consume:emails"]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn create_certificate_key(
        &self,
        name: &str,
        grants: impl IntoIterator<Item: Into<String>>,
    ) -> Result<String, AdminError> {
        let call = Call::CreateKey {
            name: name.into(),
            grants: texts(grants),
            certificate: true,
            sqs: false,
        };
        self.call(call).await.map(|key: wire::NewKey| key.id)
    }

    /// Every key, by id.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for key in admin.list_keys().await? {
    ///     println!("{} ({}) may {}", key.name, key.id, key.grants.join(", "));
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_keys(&self) -> Result<Vec<KeySummary>, AdminError> {
        let summary = |wire::KeySummary { id, name, certificate, sqs, grants, created_at }| {
            KeySummary { id, name, certificate, sqs, grants, created_at: from_unix(created_at) }
        };
        let keys = self.list(usize::MAX, |after, _| Call::ListKeys { after }).await?;
        Ok(keys.into_iter().map(summary).collect())
    }

    /// Adds to a key's grants, also for the clients that are connected with it.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let key = admin.create_key("mailer", ["consume:emails"]).await?;
    /// admin.grant(&key.id, ["throttle:smtp"]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn grant(
        &self,
        id: &str,
        grants: impl IntoIterator<Item: Into<String>>,
    ) -> Result<(), AdminError> {
        self.call(Call::GrantKey {
            id: id.into(),
            add: texts(grants),
            remove: Vec::new(),
            request: super::request(),
        })
        .await
    }

    /// Takes grants, spelled as the key has them, from a key. Its consumers that needed one end.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let key = admin.create_key("mailer", ["consume:emails", "consume:sms"]).await?;
    /// admin.remove_grants(&key.id, ["consume:sms"]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn remove_grants(
        &self,
        id: &str,
        grants: impl IntoIterator<Item: Into<String>>,
    ) -> Result<(), AdminError> {
        self.call(Call::GrantKey {
            id: id.into(),
            add: Vec::new(),
            remove: texts(grants),
            request: super::request(),
        })
        .await
    }

    /// Deletes a key. Its connections close, and its consumers' messages return to their queues.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for key in admin.list_keys().await?.iter().filter(|key| key.name == "old-mailer") {
    ///     admin.revoke_key(&key.id).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn revoke_key(&self, id: &str) -> Result<(), AdminError> {
        self.call(Call::RevokeKey { id: id.into() }).await
    }
}

fn texts(grants: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    grants.into_iter().map(Into::into).collect()
}
