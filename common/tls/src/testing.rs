//! A certificate authority for tests. It panics on any failure.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

/// A CA that keeps its files in one directory.
pub struct Authority {
    /// Its certificate, for others to trust.
    pub ca: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

/// The files of a certificate, which a server or a client may use.
#[derive(Debug, Clone)]
pub struct Issued {
    /// The certificate.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl Authority {
    /// A new CA called `name`, with its certificate in `dir`.
    pub fn new(dir: &Path, name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let ca = dir.join(format!("{name}.pem"));
        fs::create_dir_all(dir).unwrap();
        fs::write(&ca, issuer.pem()).unwrap();
        Self { ca, issuer }
    }

    /// Writes `NAME.crt` and `NAME.key`, with `name` as the common name and `hosts` as the
    /// alternative names. The same name again replaces them.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> Issued {
        self.write(name, &params(name, hosts))
    }

    /// As [`issue`](Self::issue), but the certificate expired in 2020.
    pub fn issue_expired(&self, name: &str, hosts: &[&str]) -> Issued {
        let mut params = params(name, hosts);
        params.not_after = date_time_ymd(2020, 1, 1);
        self.write(name, &params)
    }

    fn write(&self, name: &str, params: &CertificateParams) -> Issued {
        let pair = KeyPair::generate().unwrap();
        let [cert, key] = ["crt", "key"].map(|end| self.ca.with_file_name(format!("{name}.{end}")));
        fs::write(&cert, params.signed_by(&pair, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&key, pair.serialize_pem()).unwrap();
        Issued { cert, key }
    }
}

fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.into()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
