//! The server's side: its certificate and the CA of its clients, both following their files.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    SupportedProtocolVersion,
};

use crate::certificate::date_fault;
use crate::{Error, Reloaded, provider};

type ClientCa = Reloaded<Arc<dyn ClientCertVerifier>>;

/// A server's TLS. Every configuration made from it follows a reload, which touches only
/// handshakes still to come.
#[derive(Debug, Clone)]
pub struct ServerTls {
    resolver: Arc<dyn ResolvesServerCert>,
    certificate: Option<Arc<Reloaded<CertifiedKey>>>,
    client_ca: Option<Arc<ClientCa>>,
}

impl ServerTls {
    /// Serves the PEM chain in `cert`, its own certificate first, with the private key in `key`.
    /// With a `client_ca`, every client must present a certificate that it signed.
    pub fn load(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self, Error> {
        let certificate = Reloaded::load(&[cert, key], |files| {
            let certified = files[0].certified(&files[1])?;
            date_fault(&certified.cert[0]).map_or(Ok(certified), |why| Err(files[0].fault(why)))
        })?;
        let client_ca = client_ca.map(load_client_ca).transpose()?;
        Ok(Self { resolver: certificate.clone(), certificate: Some(certificate), client_ca })
    }

    /// Serves a certificate that never changes.
    pub fn fixed(certified: CertifiedKey, client_ca: Option<&Path>) -> Result<Self, Error> {
        let client_ca = client_ca.map(load_client_ca).transpose()?;
        let resolver = Arc::new(SingleCertAndKey::from(certified));
        Ok(Self { resolver, certificate: None, client_ca })
    }

    /// A TLS 1.3 server, for tokio-rustls or QUIC.
    pub fn config(&self, alpn: Option<&[u8]>) -> Result<ServerConfig, Error> {
        self.build(&[&TLS13], alpn.as_slice())
    }

    /// A server of HTTP/2 and HTTP/1.1. It also speaks TLS 1.2, which many proxies still need.
    pub fn https(&self) -> Result<ServerConfig, Error> {
        self.build(&[&TLS13, &TLS12], &[b"h2", b"http/1.1"])
    }

    fn build(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        alpn: &[&[u8]],
    ) -> Result<ServerConfig, Error> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(versions)
            .map_err(Error::library)?;
        let builder = match &self.client_ca {
            Some(ca) => builder.with_client_cert_verifier(ca.clone()),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(self.resolver.clone());
        config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        // A resumed session would not be checked against a CA that has changed since.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// Follows the files, logging each change and each bad replacement. It never returns.
    pub async fn watch(&self) {
        let certificate = async {
            if let Some(certificate) = &self.certificate {
                certificate.watch("TLS certificate").await;
            }
        };
        let client_ca = async {
            if let Some(client_ca) = &self.client_ca {
                client_ca.watch("client CA").await;
            }
        };
        tokio::join!(certificate, client_ca, std::future::pending::<()>());
    }
}

fn load_client_ca(path: &Path) -> Result<Arc<ClientCa>, Error> {
    Reloaded::load(&[path], |files| {
        let roots = Arc::new(files[0].roots()?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
        verifier.map_err(Error::library)
    })
}

impl ResolvesServerCert for Reloaded<CertifiedKey> {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }
}

impl ClientCertVerifier for ClientCa {
    /// With no hints, a client presents the certificate that it has.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.get().verify_client_cert(leaf, intermediates, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.get().verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.get().verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.get().supported_verify_schemes()
    }
}
