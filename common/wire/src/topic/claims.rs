//! Which Felix streams are durable, and in which topic.

use serde::{Deserialize, Serialize};

use crate::name::{Pattern, inbox_of};

/// Streams that have been durable since one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The streams.
    pub pattern: Pattern,
    /// Their epoch, which is also that moment in Unix microseconds.
    pub epoch: u64,
}

/// A topic that claims streams.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimedTopic {
    /// Its name.
    pub name: String,
    /// The epoch of its positions, which no other topic has.
    pub epoch: u64,
    /// The first that matches a stream gives it its epoch.
    pub claims: Vec<Claim>,
}

/// The topics that claim streams, by name. No two claim one stream.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims(pub Vec<ClaimedTopic>);

impl Claims {
    /// Whether no stream is durable.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The topic that claims `stream`, and the stream's epoch.
    pub fn find(&self, stream: &str) -> Option<(&ClaimedTopic, u64)> {
        self.all()
            .find(|(_, claim)| claim.pattern.matches(stream) && inbox_of(stream).is_none())
            .map(|(it, claim)| (it, claim.epoch))
    }

    /// Only the claims that share a stream with `pattern`.
    pub fn touching(&self, pattern: &Pattern) -> Self {
        let narrow = |topic: &ClaimedTopic| {
            let claims = topic.claims.iter().filter(|claim| claim.pattern.overlaps(pattern));
            let claims: Vec<Claim> = claims.cloned().collect();
            (!claims.is_empty()).then(|| ClaimedTopic {
                name: topic.name.clone(),
                claims,
                ..*topic
            })
        };
        Self(self.0.iter().filter_map(narrow).collect())
    }

    /// Whether one claim has every stream of `pattern`.
    pub fn cover(&self, pattern: &Pattern) -> bool {
        self.all().any(|(_, claim)| claim.pattern.covers(pattern))
    }

    /// A number that tells them from other claims: FNV-1a over each pattern and epoch, cut to 53 bits.
    pub fn digest(&self) -> u64 {
        let bytes = self
            .all()
            .flat_map(|(_, claim)| claim.pattern.as_str().bytes().chain(claim.epoch.to_le_bytes()));
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        bytes.fold(0xcbf2_9ce4_8422_2325, step) >> 11
    }

    fn all(&self) -> impl Iterator<Item = (&ClaimedTopic, &Claim)> {
        self.0.iter().flat_map(|topic| topic.claims.iter().map(move |claim| (topic, claim)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        Pattern::parse(text).unwrap()
    }

    #[test]
    fn a_pattern_covers_only_what_lies_wholly_within_it() {
        for (wide, narrow, covers) in [
            ("a.>", "a.*.b", true),
            ("a.>", "a.>", true),
            ("a.*", "a.b", true),
            ("*.>", "a.b.>", true),
            ("a.*", "a.>", false),
            ("a.b", "a.*", false),
            ("a.*.>", "a.>", false),
            ("a.>", "a", false),
            ("a.>", ">", false),
            ("a.>", "*.b", false),
        ] {
            assert_eq!(pattern(wide).covers(&pattern(narrow)), covers, "{wide} and {narrow}");
        }
    }

    #[test]
    fn the_first_claim_that_matches_gives_a_stream_its_epoch() {
        let claims =
            [("a.b", 1), ("a.>", 2)].map(|(it, epoch)| Claim { pattern: pattern(it), epoch });
        let all = Claims(vec![ClaimedTopic { name: "t".into(), epoch: 1, claims: claims.into() }]);
        let epochs = ["a.b", "a.c", "b"].map(|stream| all.find(stream).map(|(_, epoch)| epoch));
        assert_eq!(epochs, [Some(1), Some(2), None]);
        assert_ne!(all.touching(&pattern("*.c")).digest(), all.digest());
        assert!(all.touching(&pattern("b.>")).is_empty());
    }
}
