//! The TLS with which this broker asks another for its view.
//!
//! With `peer_ca_file` the other's certificate is checked. Without it any is taken, since brokers
//! need not trust each other's for anything else. No secret is sent, and a forged answer can only
//! stop a broker, as dropping its packets would, or keep one serving that is cut off.

use std::path::PathBuf;
use std::sync::Arc;

use felix_fila_tls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use felix_fila_tls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use felix_fila_tls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use felix_fila_tls::rustls::{self, DigitallySignedStruct, SignatureScheme};
use felix_fila_tls::{ClientTls, dev};
use felix_fila_wire::felix::ALPN;

use crate::config::Config;

#[derive(Clone)]
pub(super) struct PeerTls {
    ca: Option<PathBuf>,
    own_certificate: PathBuf,
    identity: Option<(PathBuf, PathBuf)>,
}

impl PeerTls {
    pub(super) fn new(config: &Config) -> Self {
        let development = || dev::certificate_path(&config.state_path());
        Self {
            ca: config.peer_ca_file.clone(),
            own_certificate: config.tls_cert_file.clone().unwrap_or_else(development),
            identity: config.tls_cert_file.clone().zip(config.tls_key_file.clone()),
        }
    }

    /// From the files as they are now.
    pub(super) fn config(&self) -> Result<quinn::ClientConfig, felix_fila_tls::Error> {
        // Naming some file keeps the system's CAs, which a host may lack, from being looked for.
        let ca = Some(self.ca.as_ref().unwrap_or(&self.own_certificate).clone());
        let mut tls = ClientTls { ca, identity: self.identity.clone() }.config(Some(ALPN))?;
        if self.ca.is_none() {
            let algorithms = felix_fila_tls::provider().signature_verification_algorithms;
            tls.dangerous().set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
        }
        felix_fila_quic::client(tls)
    }
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
