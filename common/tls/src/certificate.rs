//! What a certificate says: its names and its dates.

use rustls::pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

/// The names of the peer that presented `chain`: the URI, DNS and e-mail entries of its
/// subjectAltName in their order, then its common name.
pub fn names(chain: &[CertificateDer<'_>]) -> Vec<String> {
    let Some(Ok((_, leaf))) = chain.first().map(|leaf| parse_x509_certificate(leaf)) else {
        return Vec::new();
    };
    let alternatives = leaf.subject_alternative_name().ok().flatten();
    let alternatives = alternatives.iter().flat_map(|found| &found.value.general_names);
    let alternatives = alternatives.filter_map(|name| match name {
        GeneralName::URI(name) | GeneralName::DNSName(name) | GeneralName::RFC822Name(name) => {
            Some(*name)
        }
        _ => None,
    });
    let common = leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    alternatives.chain(common).map(String::from).collect()
}

/// Why no client would accept `certificate` today.
pub(crate) fn date_fault(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = parse_x509_certificate(certificate).ok()?;
    let (from, until) = (parsed.validity().not_before, parsed.validity().not_after);
    match ASN1Time::now() {
        now if now > until => Some(format!("holds a certificate that expired on {until}")),
        now if now < from => Some(format!("holds a certificate that is not valid until {from}")),
        _ => None,
    }
}
