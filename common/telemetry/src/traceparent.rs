//! The W3C `traceparent` header: `00-<trace id>-<span id>-<flags>`, in hexadecimal.

use std::fmt;

/// The name of the header that carries a trace from one process to the next.
pub const TRACEPARENT: &str = "traceparent";

const LENGTH: usize = 55;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Traceparent {
    pub(crate) trace: u128,
    pub(crate) span: u64,
}

/// What a header asks of us.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Parent {
    Sampled(Traceparent),
    Unsampled,
    Invalid,
}

impl Parent {
    #[inline]
    pub(crate) fn parse(header: &[u8]) -> Self {
        match is_plainly_unsampled(header) {
            true => Self::Unsampled,
            false => Self::try_parse(header.trim_ascii()).unwrap_or(Self::Invalid),
        }
    }

    fn try_parse(header: &[u8]) -> Option<Self> {
        let (header, rest) = header.split_at_checked(LENGTH)?;
        let version = hex(&header[..2]).filter(|&version| version != 0xff)?;
        // A later version may add fields.
        let ends = rest.is_empty() || (version > 0 && rest[0] == b'-');
        if !ends || [header[2], header[35], header[52]] != [b'-'; 3] {
            return None;
        }
        if hex(&header[53..])? & 1 == 0 {
            return Some(Self::Unsampled);
        }
        let (trace, span) = (hex(&header[3..35])?, hex(&header[36..52])? as u64);
        (trace != 0 && span != 0).then_some(Self::Sampled(Traceparent { trace, span }))
    }
}

/// Whether `header` has the form that tracing libraries give to what they have not sampled, which is
/// most of what they send. Its ids are not even read.
#[inline]
pub fn is_plainly_unsampled(header: &[u8]) -> bool {
    header.len() == LENGTH
        && header.starts_with(b"00-")
        && matches!(header, [.., b'-', b'0', b'0' | b'2'])
}

fn hex(digits: &[u8]) -> Option<u128> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(u128::from);
    digits.iter().try_fold(0, |number, byte| Some(number << 4 | digit(byte)?))
}

impl fmt::Display for Traceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-01", self.trace, self.span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "000000000000000000000000000000ab-00000000000000cd";

    #[test]
    fn headers_are_told_apart() {
        let sampled = || Parent::Sampled(Traceparent { trace: 0xab, span: 0xcd });
        for (header, expected) in [
            (format!("00-{IDS}-01"), sampled()),
            (format!(" 00-{IDS}-03 "), sampled()),
            (format!("01-{IDS}-01-more"), sampled()),
            (format!("00-{IDS}-02"), Parent::Unsampled),
            (format!("00-{IDS}-01-more"), Parent::Invalid),
            (format!("ff-{IDS}-01"), Parent::Invalid),
            (format!("00-{IDS}-01").replace("ab", "00"), Parent::Invalid),
            (format!("00-{IDS}-01").replace("cd", "00"), Parent::Invalid),
            (format!("00-{IDS}-01").replace("ab", "+b"), Parent::Invalid),
            (format!("00-{IDS}"), Parent::Invalid),
        ] {
            assert_eq!(Parent::parse(header.as_bytes()), expected, "{header}");
        }
    }

    #[test]
    fn a_header_reads_back_and_no_damage_to_it_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let parent = Traceparent { trace: rng.u128(1..), span: rng.u64(1..) };
            let mut header = parent.to_string().into_bytes();
            assert_eq!(Parent::parse(&header), Parent::Sampled(parent));
            header[rng.usize(..LENGTH)] = rng.u8(128..);
            assert_eq!(Parent::parse(&header), Parent::Invalid);
        }
    }
}
