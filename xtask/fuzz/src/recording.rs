//! What a real server stores for a short workload, as seeds.

use std::io::Read;

use felix_fila_harness::Broker;
use fila_log::Log;

pub struct Recording {
    /// The data of every entry in the log.
    pub entries: Vec<Vec<u8>>,
    /// Each group's part of the checkpoint.
    pub states: Vec<Vec<u8>>,
    pub backup: Vec<u8>,
}

const WORKLOAD: &str = "\
    queue create jobs --max-attempts 1 --visibility-timeout 1h
    config set region eu
    enqueue jobs a --key acme --weight 3 -H k=v --idempotency-key once
    enqueue jobs b --key acme --ttl 1h
    enqueue jobs c
    enqueue jobs d --delay 1h
    enqueue jobs e
    consume jobs --count 2 --nack
    consume jobs --count 1 --throttle smtp=100/1h
    redrive jobs.dlq --count 1
    queue pause jobs
    topic create events --streams a --streams b.>
    topic bind events jobs --stream a
    topic publish events f --stream a --key acme -H k=v --idempotency-key once
    topic publish events g --stream b.c
    topic publish events h --stream a
    topic create gone
    topic delete gone";

impl Recording {
    /// Runs the workspace's debug build of `fila`, or the binary that `FUZZ_FILA` names.
    pub fn make() -> Self {
        let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/debug/fila");
        let mut fila = Broker::fila(std::env::var("FUZZ_FILA").unwrap_or(built.into())).start();
        for command in WORKLOAD.lines() {
            fila.client(command.split_whitespace()).run().success();
        }
        let file = fila.setup().dir().join("backup");
        fila.client(["backup", file.to_str().unwrap()]).run().success();
        let backup = std::fs::read(file).unwrap();

        // A kill leaves the entries to be replayed, and a restore makes a checkpoint of them.
        fila.kill();
        let (log, _) = Log::salvage(fila.setup().data_dir()).unwrap();
        let entries = log.groups().into_iter().flat_map(|id| {
            let group = log.group(id);
            let start = group.purged().map_or(0, |id| id.index + 1);
            group.entries(start..u64::MAX, usize::MAX).unwrap()
        });
        let entries = entries.map(|entry| entry.data.to_vec()).collect();

        let restored = fila.setup().dir().join("restored");
        fila_broker::archive::restore(backup.as_slice(), &restored).unwrap();
        let (_log, recovery) = Log::salvage(restored).unwrap();
        let states = recovery.groups.into_iter().filter_map(|group| {
            let mut state = Vec::new();
            group.state?.read_to_end(&mut state).unwrap();
            Some(state)
        });
        Self { entries, states: states.collect(), backup }
    }
}
