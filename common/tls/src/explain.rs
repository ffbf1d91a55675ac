//! Failed handshakes, in words that say what to fix.

use std::io;

use rustls::{ContentType, InvalidMessage};

/// By a word in rustls' message, which is all that QUIC passes on. The first that fits is taken.
const CAUSES: &[(&str, &str)] = &[
    ("alert: CertificateRequired", "the server requires a client certificate, and none was given"),
    (
        "alert: CertificateExpired",
        "the peer says that our certificate has expired or is not yet valid",
    ),
    ("alert: UnknownCA", "the peer does not trust the CA that signed our certificate"),
    ("alert: DecryptError", "the peer does not trust the CA that signed our certificate"),
    (
        "alert: BadCertificate",
        "the peer refused our certificate; is it for the name that the peer dialled?",
    ),
    (
        "alert: UnsupportedCertificate",
        "the peer says that our certificate's extendedKeyUsage forbids this use",
    ),
    ("alert: CertificateUnknown", "the peer refused our certificate; its own error says why"),
    ("alert: NoApplicationProtocol", "the peer speaks another protocol"),
    ("alert: ProtocolVersion", "the peer does not speak TLS 1.3"),
    ("peer is incompatible", "the peer does not speak TLS 1.3 with a cipher that we have"),
    ("peer sent no certificates", "the client gave no certificate, and one is required"),
    ("UnknownIssuer", "its certificate is not signed by a trusted CA, or lacks its intermediates"),
    ("BadSignature", "its certificate is not signed by a trusted CA, though by one of that name"),
    ("CaUsedAsEndEntity", "its certificate is a CA's own, and not one signed by a trusted CA"),
    ("UnsupportedCertVersion", "it is an X.509 v1 certificate; issue it with a subjectAltName"),
];

/// Whether a connection whose first byte is `first` speaks TLS: a handshake or an alert.
pub fn is_tls(first: u8) -> bool {
    matches!(ContentType::from(first), ContentType::Handshake | ContentType::Alert)
}

/// Why a handshake failed, for a server's log or a client's error.
pub fn explain(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "the peer speaks plaintext, and this side TLS".into(),
        other => explain_text(&other.to_string()),
    }
}

/// [`explain`] for an error of a TLS stream, if it is TLS that failed. A server's refusal of a
/// client certificate comes with the client's first read, after its own handshake is done.
pub fn explain_io(error: &io::Error) -> Option<String> {
    error.get_ref()?.downcast_ref().map(explain)
}

/// As [`explain`], for an error of which only rustls's message is left.
pub fn explain_text(message: &str) -> String {
    match CAUSES.iter().find(|(word, _)| message.contains(word)) {
        Some(&(_, cause)) => cause.into(),
        None => message.replace(char::is_control, " "),
    }
}
