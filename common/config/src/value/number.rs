//! Numbers, in the spellings that YAML, TOML and templating tools produce.

use crate::{Json, Value};

/// Reads `1000`, `+1_000`, `0x3e8`, `1000.0` and `1e3`. `1,000` and `1.000` are refused: each is
/// a thousand in one country and one in another.
fn whole_number(text: &str) -> Result<u128, String> {
    let digits = text.strip_prefix('+').unwrap_or(text).replace('_', "").to_lowercase();
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, digits.strip_prefix(prefix)?)))
        .unwrap_or((10, &digits));
    if let Ok(number) = u128::from_str_radix(digits, radix) {
        return Ok(number);
    }
    match digits.parse::<f64>() {
        Ok(number) if number < 0.0 => Err("must not be negative".into()),
        Ok(number) if radix == 10 && number.fract() == 0.0 && !looks_grouped(digits) => {
            // Beyond 2^53 a float has lost digits, so let the caller refuse it as too large.
            Ok(if number <= (1u64 << 53) as f64 { number as u128 } else { u128::MAX })
        }
        _ => Err("expected a whole number, without a unit or separators".into()),
    }
}

fn looks_grouped(text: &str) -> bool {
    text.split_once('.')
        .is_some_and(|(_, tail)| tail.len() == 3 && tail.bytes().all(|b| b.is_ascii_digit()))
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Value for $ty {
            fn kind() -> String {
                "integer".into()
            }

            fn parse(text: &str) -> Result<Self, String> {
                whole_number(text)?.try_into().map_err(|_| "is too large".into())
            }

            fn show(&self) -> Json {
                (*self).into()
            }

            fn magnitude(&self) -> Option<u128> {
                Some(*self as u128)
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize);

/// A ratio or rate: finite, and not negative.
impl Value for f64 {
    fn kind() -> String {
        "number".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.replace('_', "").parse::<f64>();
        let number = number.ok().filter(|n| n.is_finite() && n.is_sign_positive());
        number.ok_or_else(|| "expected a number that is not negative, such as 0.25".into())
    }

    fn show(&self) -> Json {
        (*self).into()
    }

    /// The bits of such floats are in the same order as their values.
    fn magnitude(&self) -> Option<u128> {
        Some(self.to_bits().into())
    }
}
