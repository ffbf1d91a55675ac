//! Per-stream settings that override a hub's defaults.

use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::name::Pattern;

/// One setting for the streams that a pattern matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// The policy at the subscriber queue, the lane, and a client that chose none.
    Policy(Policy),
    /// How many events the replay ring keeps.
    Replay(usize),
}

/// Rules, of which the most specific match wins: at the first part where two patterns differ, a
/// name beats `*`, and `*` beats `>`.
#[derive(Debug, Clone, Default)]
pub struct Rules(Vec<(Pattern, Rule)>);

impl Rules {
    /// The patterns of the rules that only one of `self` and `other` has.
    pub(crate) fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Pattern> {
        let only = |these: &'a Self, those: &'a Self| {
            these.0.iter().filter(|rule| !those.0.contains(rule))
        };
        only(self, other).chain(only(other, self)).map(|(pattern, _)| pattern)
    }

    /// The pattern of the rule that gives `stream` its ring size.
    pub(crate) fn replay_pattern(&self, stream: &str) -> Option<&Pattern> {
        self.replay_patterns().find(|pattern| pattern.matches(stream))
    }

    /// The patterns that have a replay rule, the most specific first.
    pub(crate) fn replay_patterns(&self) -> impl Iterator<Item = &Pattern> {
        let rules = self.0.iter().filter(|(_, rule)| matches!(rule, Rule::Replay(_)));
        rules.map(|(pattern, _)| pattern)
    }

    /// The policy and the ring size that rules give `stream`.
    pub(crate) fn of(&self, stream: &str) -> (Option<Policy>, Option<usize>) {
        let (mut policy, mut replay) = (None, None);
        for (_, rule) in self.0.iter().filter(|(pattern, _)| pattern.matches(stream)) {
            match *rule {
                Rule::Policy(value) => policy = policy.or(Some(value)),
                Rule::Replay(value) => replay = replay.or(Some(value)),
            }
        }
        (policy, replay)
    }
}

impl FromIterator<(Pattern, Rule)> for Rules {
    fn from_iter<I: IntoIterator<Item = (Pattern, Rule)>>(rules: I) -> Self {
        let mut rules = Vec::from_iter(rules);
        rules.sort_by_cached_key(|(pattern, _)| {
            let breadth = |part| ["*", ">"].iter().position(|wildcard| *wildcard == part);
            pattern.as_str().split('.').map(breadth).collect::<Vec<_>>()
        });
        Self(rules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_pattern_wins_for_each_setting() {
        let rules: Rules = [
            (">", Rule::Policy(Policy::DropOld)),
            (">", Rule::Replay(1)),
            ("a.>", Rule::Replay(2)),
            ("a.b", Rule::Replay(4)),
            ("a.*", Rule::Replay(3)),
        ]
        .into_iter()
        .map(|(pattern, rule)| (Pattern::parse(pattern).unwrap(), rule))
        .collect();
        for (stream, replay) in [("z", 1), ("a.b.c", 2), ("a.c", 3), ("a.b", 4)] {
            assert_eq!(rules.of(stream), (Some(Policy::DropOld), Some(replay)), "{stream}");
        }
    }
}
