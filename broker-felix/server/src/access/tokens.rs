//! JSON Web Tokens, which an application's backend signs for its users' pages.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use felix_fila_auth::{Grant, Invalid, Kind, Secret, Token, Verifier, configured_secret};
use felix_fila_tls::{Contents, Reloaded};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use parking_lot::RwLock;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::error::Error;
use crate::limits::{TOKEN_BYTES, TOKEN_KEYS, TOKEN_SECRET_BYTES, TOKEN_SKEW, TOKEN_SUBJECT_BYTES};

/// The kinds of grant that count in a token.
const KINDS: [Kind; 3] = [Kind::Publish, Kind::Subscribe, Kind::Cache];

/// What a token says. Times are Unix seconds, which may have a fraction.
#[derive(Serialize, Deserialize)]
struct Claims<Time> {
    exp: Option<Time>,
    iat: Option<Time>,
    #[serde(skip_deserializing)]
    aud: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    sub: Option<String>,
    #[serde(default)]
    grants: Vec<String>,
}

/// The keys that tokens are checked against.
pub(crate) struct Tokens {
    secret: RwLock<Option<DecodingKey>>,
    public: Option<Arc<Reloaded<Vec<DecodingKey>>>>,
    audience: String,
    max_ttl: Duration,
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}

impl Tokens {
    /// `None` if `config` names no key.
    pub(crate) fn load(config: &Config) -> Result<Option<Self>, Error> {
        let load = |path| Reloaded::load(&[path], |files| public_keys(&files[0]));
        let public = config
            .auth_token_keys_file
            .as_deref()
            .map(load)
            .transpose()
            .map_err(Error::TokenKeys)?;
        let (audience, max_ttl) = (config.auth_token_audience.clone(), config.auth_token_max_ttl);
        let tokens = Self { secret: RwLock::default(), public, audience, max_ttl };
        tokens.read_secret(config)?;
        Ok(config.takes_tokens().then_some(tokens))
    }

    /// Puts the secret in force as it is now. One that cannot be read is withdrawn.
    pub(crate) fn read_secret(&self, config: &Config) -> Result<(), Invalid> {
        let key =
            |secret: Secret| DecodingKey::from_secret(secret.expose().as_bytes()).map_err(invalid);
        let read = secret(config).and_then(|secret| secret.map(key).transpose());
        *self.secret.write() = read.clone().ok().flatten();
        read.map(drop)
    }

    /// Takes any change to the file of public keys.
    pub(crate) async fn refresh(&self) {
        if let Some(public) = &self.public {
            _ = public.refresh("the keys for tokens").await;
        }
    }

    /// The claims of `token`, if one of the keys has signed it by an algorithm of that key's own.
    fn decode(&self, token: &str) -> Result<Claims<f64>, Invalid> {
        let (secret, public) =
            (self.secret.read().clone(), self.public.as_ref().map(|it| it.get()));
        let mut why = "its algorithm is not that of any key".to_owned();
        for key in secret.iter().chain(public.iter().flat_map(|keys| keys.iter())) {
            let mut rules = Validation::new_for_family(key.family());
            (rules.leeway, rules.validate_nbf) = (TOKEN_SKEW.as_secs(), true);
            rules.set_audience(&[&self.audience]);
            rules.set_required_spec_claims(&["exp", "aud"]);
            let error = match jsonwebtoken::decode(token, key, &rules) {
                Ok(data) => return Ok(data.claims),
                Err(error) => error,
            };
            return Err(Invalid(match error.kind() {
                ErrorKind::InvalidAlgorithm => continue,
                ErrorKind::InvalidSignature | ErrorKind::InvalidEcdsaKey => {
                    why = "its signature is not that of any key".into();
                    continue;
                }
                ErrorKind::ExpiredSignature => EXPIRED.into(),
                ErrorKind::ImmatureSignature => "its nbf has not come yet".into(),
                ErrorKind::InvalidAudience => {
                    format!("its aud is not {:?} (auth_token_audience)", self.audience)
                }
                ErrorKind::MissingRequiredClaim(claim) => format!("it has no {claim}"),
                _ => {
                    "it is malformed, or names no algorithm that signs; grants is a list of strings"
                        .into()
                }
            }));
        }
        Err(Invalid(why))
    }
}

const EXPIRED: &str = "it has expired";

impl Verifier for Tokens {
    fn verify(&self, token: &str) -> Result<Token, Invalid> {
        if token.len() > TOKEN_BYTES {
            return Err(Invalid(format!("it is over the limit of {TOKEN_BYTES} bytes")));
        }
        let (Claims { exp, iat, sub, grants, .. }, now) =
            (self.decode(token)?, now().as_secs_f64());
        let (exp, most) = (exp.unwrap_or_default(), self.max_ttl);
        let start = iat.unwrap_or(f64::MAX).min(now + TOKEN_SKEW.as_secs_f64());
        if exp - start > most.as_secs_f64() + 1.0 {
            return Err(Invalid(format!("it lasts longer than auth_token_max_ttl ({most:?})")));
        }
        let life = Duration::try_from_secs_f64(exp - now).map_err(|_| Invalid(EXPIRED.into()))?;
        let counts =
            |text: &&String| KINDS.iter().any(|kind| text.split(':').next() == Some(kind.as_str()));
        let grants =
            grants.iter().filter(counts).map(|text| text.parse()).collect::<Result<_, _>>()?;
        let subject = sub.unwrap_or_else(|| {
            URL_SAFE_NO_PAD.encode(&digest(&SHA256, token.as_bytes()).as_ref()[..12])
        });
        if subject.len() > TOKEN_SUBJECT_BYTES {
            return Err(Invalid(format!(
                "its sub is over the limit of {TOKEN_SUBJECT_BYTES} bytes"
            )));
        }
        Ok(Token { subject, grants, life })
    }
}

/// Signs a token with the secret of `config`.
pub fn sign(
    config: &Config,
    subject: Option<String>,
    grants: &[Grant],
    ttl: Duration,
) -> Result<String, Invalid> {
    let missing = || {
        Invalid(
            "there is no secret to sign with; set auth_token_secret or auth_token_secret_file"
                .into(),
        )
    };
    let secret = secret(config)?.ok_or_else(missing)?;
    if let Some(grant) = grants.iter().find(|grant| !KINDS.contains(&grant.kind())) {
        return Err(Invalid(format!(
            "{grant} would not count: a token has only publish, subscribe and cache grants"
        )));
    }
    if ttl > config.auth_token_max_ttl {
        return Err(Invalid(format!(
            "the ttl is over auth_token_max_ttl ({:?})",
            config.auth_token_max_ttl
        )));
    }
    let (aud, grants, now) =
        (config.auth_token_audience.clone(), grants.iter().map(Grant::to_string).collect(), now());
    let exp = (now + ttl).as_secs_f64().ceil() as u64;
    let claims = Claims { exp: Some(exp), iat: Some(now.as_secs()), aud, sub: subject, grants };
    let key = EncodingKey::from_secret(secret.expose().as_bytes()).map_err(invalid)?;
    jsonwebtoken::encode(&Header::default(), &claims, &key).map_err(invalid)
}

fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn invalid(error: jsonwebtoken::errors::Error) -> Invalid {
    Invalid(format!("auth_token_secret cannot be used: {error}"))
}

/// Every page sees a token, and could search for a short secret that gives its signature.
fn secret(config: &Config) -> Result<Option<Secret>, Invalid> {
    let file = config.auth_token_secret_file.as_deref();
    match configured_secret("auth_token_secret", config.auth_token_secret.as_ref(), file)? {
        Some(secret) if secret.expose().len() < TOKEN_SECRET_BYTES => Err(Invalid(format!(
            "auth_token_secret must have at least {TOKEN_SECRET_BYTES} bytes; `openssl rand -hex 32` makes one"
        ))),
        secret => Ok(secret),
    }
}

fn public_keys(file: &Contents) -> Result<Vec<DecodingKey>, felix_fila_tls::Error> {
    let blocks =
        pem::parse_many(file.text()?).map_err(|why| file.fault(format!("is not PEM: {why}")))?;
    if !(1..=TOKEN_KEYS).contains(&blocks.len()) {
        return Err(file.fault(format!("must hold 1 to {TOKEN_KEYS} public keys in PEM")));
    }
    let key = |block: &pem::Pem| {
        let readers =
            [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let (text, tag) = (pem::encode(block), block.tag());
        let key = readers
            .iter()
            .find_map(|read| read(text.as_bytes()).ok())
            .filter(|_| tag.ends_with("PUBLIC KEY"));
        key.ok_or_else(|| {
            file.fault(format!("has a {tag:?} that is no RSA, ECDSA or Ed25519 public key"))
        })
    };
    blocks.iter().map(key).collect()
}
