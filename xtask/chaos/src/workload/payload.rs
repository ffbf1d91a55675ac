//! Payloads that say which message they are, and show any damage.

use fastrand::Rng;

pub(super) fn of(number: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(number);
    let mut payload = vec![0; rng.usize(16..400)];
    rng.fill(&mut payload);
    payload[..8].copy_from_slice(&number.to_le_bytes());
    payload
}

pub(super) fn number(payload: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*payload.first_chunk()?)).filter(|number| of(*number) == payload)
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_damage_shows() {
        let whole = super::of(7);
        assert_eq!(super::number(&whole), Some(7));
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert_eq!((super::number(&flipped), super::number(&whole[..at])), (None, None));
        }
    }
}
