//! Bytes worked out from `docs/fila-disk-format.md`. If one changes, old files cannot be read.

use std::io::Write;

use felix_fila_wire::headers::Headers;
use fila_core::{
    Admission, Batch, Cause, Command, Extra, Key, Lease, LeaseKind, Ledger, Progress, Reason,
    Receipt, Refusal, Seen, Submission,
};

use fila_replication::format::checked::CheckedWriter;

use super::image_bytes;
use crate::format::{batch, content::Content};

pub(super) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u32> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

fn every_command() -> Batch<Content> {
    let none = Headers::default;
    let body = Content { headers: none(), attributes: none(), payload: "hi".into() };
    let plain = Submission { key: Key::default(), weight: None, extra: None, seen: None, body };
    let full = Submission {
        key: Key::new(Some("k")),
        weight: Some(3),
        extra: Extra { due: Some(4), expires: Some(5), group: Some(6), ..Extra::default() }.boxed(),
        seen: Some(Box::new(Seen { fingerprint: [0xaa; 16], until: 400 })),
        ..plain.clone()
    };
    let exceptions = vec![(0, Admission::Duplicate(1)), (2, Admission::Refused(Refusal::DiskFull))];
    let receipt = Receipt { number: 8, count: 3, first: 2, exceptions };
    let cause = Cause { reason: Reason::Nack, attempts: 5, at: 6, error: Some("e".into()) };
    let commands = vec![
        Command::Enqueue(1, plain),
        Command::Enqueue(2, full),
        Command::Receipt { producer: 9, oldest: 7, receipt },
        Command::Lease(2, Lease { token: 10, holder: 11, length: 12, kind: LeaseKind::Detached }),
        Command::Remove(3),
        Command::Return(3),
        Command::Retry(3, Some(13), Some("f".into())),
        Command::Bury(1, Box::new(cause)),
        Command::Redrive(3, Some(14)),
    ];
    Batch { serial: 1, time: 300, commands }
}

const ENTRY: &str = "
    02 07 01 ac02 09
    01 01 00 00 00 08 4fe70eb8 00 00 6869
    02 02 016b 03 07040506 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 9003 08 4fe70eb8 00 00 6869
    03 09 07 08 03 02 02 000101 0204
    04 02 0a00000000000000 0b00000000000000 19
    05 03
    06 03
    07 03 0d
    08 01 01 05 06 0165
    09 03";

/// The entry above at address 0, applied.
const IMAGE: &str = "
    06000000 01  01 ac02 02 0a
    19000000 02  04 d804 60 08 00 016b 07040506  01 00 47 08 00 00 08 01 05 06 0165
    13000000 03  02 0a00000000000000 0b00000000000000 19
    04000000 04  016b 03
    16000000 05  01 0900000000000000 ac02 01 08 03 02 02 000101 0204
    14000000 06  02 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 9003
    01000000 00";

#[test]
fn a_batch_and_an_image_have_these_bytes() {
    let entry = batch::encode(7, 1, &every_command());
    assert_eq!(entry, hex(ENTRY));
    let mut ledger = Ledger::default();
    assert!(ledger.apply(batch::decode(&entry, 0).unwrap().1));
    assert_eq!(image_bytes(ledger.image()), hex(IMAGE));
}

#[test]
fn format_2_adds_a_nacks_text_and_a_redrives_ttl() {
    let mut batch = every_command();
    let entry = batch::encode(7, 2, &batch);
    assert_eq!(
        entry,
        hex(&ENTRY.replace("07 03 0d", "0a 03 0d 0166").replace("09 03", "0b 03 0e"))
    );

    batch.commands.truncate(1);
    batch.commands.push(Command::Retry(1, None, Some("f".into())));
    let mut ledger = Ledger::default();
    assert!(ledger.apply(batch::decode(&batch::encode(7, 2, &batch), 0).unwrap().1));
    let image = "06000000 01  01 ac02 01 00  0b000000 02  02 d804 18 08 01 00 20 0166  01000000 00";
    assert_eq!(image_bytes(ledger.image()), hex(image));
}

#[test]
fn format_2_adds_receives() {
    let mut batch = every_command();
    batch.commands.truncate(1);
    let lease = Lease { token: 10, holder: 11, length: 12, kind: LeaseKind::Receive(13) };
    batch.commands.extend([
        Command::Lease(1, lease),
        Command::Reschedule(2, Some(14)),
        Command::Forget(3),
    ]);
    let (entry, lease) =
        (batch::encode(7, 2, &batch), "01 0a00000000000000 0b00000000000000 19 0d");
    assert!(entry.ends_with(&hex(&format!("0e {lease}  0f 02 0e  10 03"))));
    let mut ledger = Ledger::default();
    assert!(ledger.apply(batch::decode(&entry, 0).unwrap().1));
    let end = hex(&format!("14000000 08 {lease}  01000000 00"));
    assert!(image_bytes(ledger.image()).ends_with(&end));
}

#[test]
fn format_2_adds_bindings() {
    let bound = |id, next| Command::Bound(id, Some(Progress { next, lost: 4 }));
    let commands = vec![bound(5, 1), bound(6, 300), Command::Bound(5, None)];
    let entry = batch::encode(7, 2, &Batch { serial: 1, time: 300, commands });
    assert_eq!(entry, hex("02 07 01 ac02 03  19 05 01 04  19 06 ac02 04  1a 05"));
    let mut ledger = Ledger::default();
    assert!(ledger.apply(batch::decode(&entry, 0).unwrap().1));
    let image = "06000000 01  01 ac02 00 00  05000000 0c  06 ac02 04  01000000 00";
    assert_eq!(image_bytes(ledger.image()), hex(image));
}

#[test]
fn checked_pieces_have_these_bytes() {
    let mut bytes = Vec::new();
    let mut writer = CheckedWriter::new(&mut bytes);
    writer.write_all(b"hi").and_then(|()| writer.finish()).unwrap();
    assert_eq!(bytes, hex("02000000 fb384065 6869 00000000 4020fa97"));
}
