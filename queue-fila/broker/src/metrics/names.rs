//! Every metric's name, type, unit and meaning.

use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};

macro_rules! names {
    ($($describe:ident { $($id:ident = $name:literal $(in $unit:ident)?: $help:literal;)* })*) => {
        $($(pub(crate) const $id: &str = $name;)*)*

        pub(super) fn describe() {
            $($($describe!($id, $(Unit::$unit,)? $help);)*)*
        }
    };
}

names! {
    describe_counter {
        ENQUEUED = "fila.messages.enqueued": "Messages that producers added.";
        DELIVERED = "fila.messages.delivered": "Deliveries, repeated ones included.";
        ACKED = "fila.messages.acked": "Deliveries that were acked.";
        NACKED = "fila.messages.nacked": "Deliveries that were nacked.";
        EXPIRED = "fila.messages.expired": "Leases that ended unsettled, at an attempt's cost.";
        DEAD_LETTERED = "fila.messages.dead_lettered": "Messages that left for the dead-letter queue.";
        REDRIVEN = "fila.messages.redriven": "Messages that came back from the dead-letter queue.";
        CANCELLED = "fila.messages.cancelled": "Jobs that were cancelled.";
        REPLACED = "fila.messages.replaced": "Messages that a later one took the place of.";
        TICKS = "fila.schedule.ticks": "Ticks of schedules that were run, missed or skipped.";
        PUBLISHED = "fila.topic.published": "Records that were added to the topic.";
        PUBLISHES_REFUSED = "fila.topic.refused": "Publishes that the topic refused.";
        LUA_EXECUTIONS = "fila.lua.executions": "Runs of a hook.";
        LIMITED = "fila.throttle.limited": "Messages that had to wait for a full bucket.";
        TOKENS_EXPIRED = "fila.throttle.tokens_expired": "Tokens that were granted and never spent.";
        HEALED = "fila.storage.messages_healed": "Damaged messages that were fetched from another node.";
        LOST = "fila.storage.messages_lost": "Messages whose contents no node had intact.";
        SCRUBS = "fila.storage.scrubs": "Times that every message on this node was read and checked.";
        LEADER_CHANGES = "fila.cluster.leader_changes": "Times that this node took over the lead of a group.";
    }
    describe_gauge {
        DEPTH = "fila.queue.depth": "Messages that are not leased.";
        IN_FLIGHT = "fila.queue.in_flight": "Messages that are leased.";
        CONSUMERS = "fila.queue.consumers": "Consumers that are connected.";
        FAIRNESS_KEYS = "fila.queue.fairness_keys": "Fairness keys that have messages.";
        THROTTLED = "fila.queue.throttled": "Messages that wait for a full bucket.";
        OLDEST_AGE = "fila.queue.oldest_age" in Seconds: "The age of the oldest message, or 0.";
        TOPIC_RECORDS = "fila.topic.records": "Records that the topic keeps.";
        TOPIC_SIZE = "fila.topic.size" in Bytes: "Their size, which max_bytes limits.";
        TOPIC_STREAMS = "fila.topic.streams": "Streams that the topic has numbered.";
        BINDING_LAG = "fila.binding.lag": "Records of the topic that the binding has not come to.";
        BINDING_FILL = "fila.binding.fill": "The part of the topic's max_bytes that those take.";
        BINDING_LOST = "fila.binding.lost": "Records that were trimmed or lost before the binding came to them.";
        ACTIVE_BUCKETS = "fila.throttle.active_buckets": "Buckets with a delivery in a window.";
        BUCKETS_AT_LIMIT = "fila.throttle.buckets_at_limit": "Buckets that are full.";
        WAITING = "fila.throttle.waiting": "Messages that wait for the throttle, on all queues.";
        INDEX_USED = "fila.index.used" in Bytes: "Memory that queues and their backlogs are counted to take.";
        INDEX_LIMIT = "fila.index.limit" in Bytes: "What they may take. Past it, enqueues are refused.";
        DISK_USED = "fila.storage.disk_used" in Bytes: "The size of the log and its checkpoints.";
        DISK_FREE = "fila.storage.disk_free" in Bytes: "The space left on their file system.";
        DISK_HUNG = "fila.storage.disk_hung": "1 while a sync takes far longer than usual.";
        DAMAGED_GROUPS = "fila.storage.damaged_groups": "Groups that wait for another node's copy of their entries.";
        DAMAGED_MESSAGES = "fila.storage.damaged_messages": "Damaged messages that wait for another node's copy.";
        SCRUB_PROGRESS = "fila.storage.scrub_progress": "How much of the scrub under way is done, or 1.";
        CLOCK_SKEW = "fila.clock.skew" in Seconds: "How far the system's clock is ahead of the time that the node goes by.";
        NODES = "fila.cluster.nodes": "The nodes that this one knows of, itself included.";
        NODES_UP = "fila.cluster.nodes_up": "Those of them that answer it.";
        HAS_LEADER = "fila.cluster.has_leader": "1 if this node reaches a leader of the meta group.";
        META_LEADER = "fila.cluster.meta_leader": "1 if this node leads the meta group.";
        QUEUES_LED = "fila.cluster.queues_led": "Queues that this node leads.";
        QUEUES_LEADERLESS = "fila.cluster.queues_leaderless": "Queues whose leader this node does not reach.";
        QUEUES_UNDERREPLICATED = "fila.cluster.queues_underreplicated": "Queues led here with a copy that is down or being made.";
        REPLICATION_LAG = "fila.cluster.replication_lag": "The most entries that a member lacks of a group led here.";
    }
    describe_histogram {
        DELIVERY_LATENCY = "fila.delivery.latency" in Seconds: "From a message's enqueue to each delivery.";
        FSYNC_LATENCY = "fila.storage.fsync_latency" in Seconds: "How long a sync of the log takes.";
    }
}
