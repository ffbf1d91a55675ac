//! The client's side: whom it trusts, and what it proves itself with.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Contents, Error, provider};

/// The files of a TLS client.
#[derive(Debug, Clone, Default)]
pub struct ClientTls {
    /// The PEM certificates to trust, and no others. `None` trusts the system's.
    pub ca: Option<PathBuf>,
    /// A PEM certificate chain and its private key, for mutual TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl ClientTls {
    /// A TLS 1.3 client from the files as they are now. Call it for each connection, and renewed
    /// files take effect by themselves.
    pub fn config(&self, alpn: Option<&[u8]>) -> Result<ClientConfig, Error> {
        let (roots, listed) = match self.ca.as_deref().map(Contents::read).transpose()? {
            Some(ca) => (Arc::new(ca.roots()?), ca.certificates()?),
            None => (system_roots()?, Vec::new()),
        };
        let chains = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        let verifier = Verifier { chains: chains.map_err(Error::library)?, listed };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(Error::library)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some((chain, key)) => {
                let certified = Contents::read(chain)?.certified(&Contents::read(key)?)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified)))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = alpn.into_iter().map(Vec::from).collect();
        Ok(config)
    }
}

fn system_roots() -> Result<Arc<RootCertStore>, Error> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    if ROOTS.is_empty() {
        return Err(Error::library("no CA file is given, and the system has no CA certificates"));
    }
    Ok(ROOTS.clone())
}

/// The usual verification, and one case more. `openssl req -x509` marks its self-signed
/// certificate as a CA, which webpki will not have a server use. It is accepted if it is, byte for
/// byte, in the CA file.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // webpki has checked the dates before it finds this fault.
            Err(error)
                if error.to_string().contains("CaUsedAsEndEntity")
                    && self.listed.contains(leaf) =>
            {
                verify_server_name(&leaf.try_into()?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
