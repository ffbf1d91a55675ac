//! The command line, and the names of faults and bugs.

use std::ops::Range;

use clap::{Parser, ValueEnum};

/// Run a Fila cluster under faults, on one thread, from a seed
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask sim")]
pub(crate) struct Options {
    /// Run this seed
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run the seeds from A to before B
    #[arg(long, value_name = "A..B", value_parser = parse_range, default_value = "0..100")]
    seeds: Range<u64>,
    /// Print all that happens
    #[arg(long)]
    pub(crate) trace: bool,
    /// Run the first N seeds twice, and require the same trace
    #[arg(long, value_name = "N", default_value = "0")]
    pub(crate) repeat: u64,
    /// Put this bug into every node
    #[arg(long, value_name = "BUG")]
    pub(crate) plant: Option<Bug>,
    /// Plant each bug in turn, and require a seed to find it
    #[arg(long, conflicts_with_all = ["seed", "seeds", "plant", "trace", "repeat"])]
    pub(crate) find_bugs: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Fault {
    /// A process is killed
    Crash,
    /// One node or several lose power, and with it part of what they had not synced
    PowerCut,
    /// A node loses power in the middle of a write or a sync
    PowerCutInWrite,
    /// A node hands over and restarts
    Restart,
    /// A node of the level before restarts with this one
    Upgrade,
    /// Some nodes are cut off from the rest
    Partition,
    /// A node can send and not receive, or the reverse
    OneWayPartition,
    /// Two nodes cannot reach each other
    CutLink,
    /// Each link of a node takes up to 200 ms
    Delay,
    /// Each sync takes up to a second
    SlowDisk,
    /// No sync ends
    HungDisk,
    FullDisk,
    /// A node comes back with an empty disk
    WipedDisk,
    /// A bit flips anywhere on a node's disk
    DamagedDisk,
    /// A bit flips on each of two nodes, in different entries
    TwoDamagedDisks,
    /// The end of a node's log reads back as zeros after a crash, or its last segment is gone
    DamagedTail,
    /// A node comes back with an earlier copy of its disk
    OldCopy,
    /// A wall clock steps by up to five minutes
    ClockStep,
    /// A wall clock steps by days
    ClockJump,
    /// A wall clock runs up to 5% fast or slow
    ClockDrift,
    AddNode,
    RemoveNode,
    /// A backup is taken, and read slowly
    Backup,
}

impl Fault {
    /// Whether a node without peers must come through it.
    pub(crate) fn fits_one_node(self) -> bool {
        use Fault::*;
        matches!(self, Crash | PowerCut | PowerCutInWrite | Restart | Upgrade | Backup)
            || matches!(self, SlowDisk | HungDisk | FullDisk | ClockStep | ClockJump | ClockDrift)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Bug {
    /// Appends are confirmed without a sync
    ConfirmBeforeSync,
    /// A wiped node keeps its member id, and so its vote
    WipedNodeVotes,
    GrantorDoesNotWait,
    ResendIsNotRecognised,
    SnapshotOmitsLeases,
    /// A publish that is sent again is taken for a new one
    PublishIsNotRecognised,
    /// A binding commits its position after its messages, not with them
    PositionFollowsMessages,
    /// A page does not say that records before it were trimmed
    GapIsNotShown,
}

impl Options {
    pub(crate) fn seeds(&self) -> Range<u64> {
        self.seed.map_or(self.seeds.clone(), |seed| seed..seed.saturating_add(1))
    }

    pub(crate) fn threads(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// The command that runs `seed` again.
    pub(crate) fn command_for(&self, seed: u64) -> String {
        let plant = self.plant.iter().map(|bug| format!(" --plant {}", name(bug)));
        format!("cargo xtask sim --seed {seed} --trace{}", plant.collect::<String>())
    }
}

impl Fault {
    pub(crate) fn label(self) -> String {
        format!("fault: {}", name(&self))
    }
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn parse_range(text: &str) -> Result<Range<u64>, &'static str> {
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or("expected A..B with A below B, such as 0..1000")
}
