//! Reads and writes of a register are linearizable.
//!
//! No value is written twice, so this needs no search. A value must be current from the first
//! return to the last start among its write and its reads. If those come in the other order, it
//! need only be current at some moment between them. The history is linearizable unless two such
//! needs collide, or a value is read before it is written.

use std::collections::BTreeMap;

use super::{Rule, Violations};
use crate::history::{Event, Micros, Outcome, Record};

/// The calls that wrote or read one value.
struct Zone {
    written_from: Micros,
    first_end: Micros,
    last_start: Micros,
}

type Zones = BTreeMap<Option<u64>, Zone>;

pub(super) fn check(records: &[Record], found: &mut Violations) {
    let unset = || Zones::from([(None, Zone { written_from: 0, first_end: 0, last_start: 0 })]);
    let mut registers = BTreeMap::new();
    for &Record { start, end, ref event } in records {
        if let Event::Write { register, value, outcome } = event
            && outcome.may_have_happened()
        {
            // A write whose outcome is unknown may take effect at any later time.
            let first_end = if *outcome == Outcome::Done { end } else { Micros::MAX };
            let zone = Zone { written_from: start, first_end, last_start: start };
            registers.entry(register).or_insert_with(unset).insert(Some(*value), zone);
        }
    }
    for &Record { start, end, ref event } in records {
        let Event::Read { register, value } = event else { continue };
        match registers.entry(register).or_insert_with(unset).get_mut(value) {
            Some(zone) if zone.written_from <= end => {
                (zone.first_end, zone.last_start) =
                    (zone.first_end.min(end), zone.last_start.max(start));
            }
            _ => found.add(Rule::NotLinearizable, format!("{register} gave {value:?} unwritten")),
        }
    }
    for (register, zones) in &registers {
        for (value, held) in zones.iter().filter(|(_, zone)| zone.first_end < zone.last_start) {
            let comes_between = |(other, zone): &(&Option<u64>, &Zone)| {
                *other != value
                    && held.first_end < zone.last_start
                    && zone.first_end < held.last_start
            };
            if let Some((other, _)) = zones.iter().find(comes_between) {
                let what =
                    format!("{register} was {value:?} both before and after it was {other:?}");
                found.add(Rule::NotLinearizable, what);
            }
        }
    }
}
