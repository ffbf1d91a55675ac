//! Reads of many small blobs that lie far apart.

use fila_log::Location;

use crate::model::{Command, Node, content, message};

const STRIDE: usize = 29;

fn enqueues(serials: std::ops::Range<u64>) -> Vec<Command> {
    serials.map(|serial| Command::Enqueue(message(serial, 100))).collect()
}

/// Reads every message of group 1, in turns that each take every [`STRIDE`]th.
fn read_in_turns(node: &Node) {
    let all: Vec<(&u64, &Location)> = node.queues.0[&1].messages.iter().collect();
    for first in 0..STRIDE {
        let (ids, blobs): (Vec<u64>, Vec<Location>) =
            all.iter().skip(first).step_by(STRIDE).map(|(id, blob)| (**id, **blob)).unzip();
        for (id, read) in ids.into_iter().zip(node.log.read_many(&blobs)) {
            assert_eq!(read.unwrap(), content(id));
        }
    }
}

#[test]
fn a_read_keeps_nothing_of_the_bytes_beside_it_that_were_still_to_be_written() {
    let mut node = Node::new(64 << 10);
    node.commit(1, &enqueues(0..300));
    for first in (300..1500).step_by(20) {
        node.queues.submit(&node.log, 1, &enqueues(first..first + 10));
        read_in_turns(&node);
        node.commit(1, &enqueues(first + 10..first + 20));
        read_in_turns(&node);
    }
}
