//! The route of each admin call.

use axum::http::Method;
use felix_fila_wire::fila::{
    MessageId,
    admin::{
        BrokerReport, NodeReport, Page, QueueReport, QueueSummary, Reading, ThrottleReport, Trial,
    },
    jobs::JobReport,
    keys::{KeySummary, NewKey},
    schedules::ScheduleReport,
    topics::TopicReport,
};

use super::admin::{Route, Shape::*, of, route};

/// The description puts a grant between backticks.
const ADMIN_AND_PRODUCE: &str = "admin:QUEUE` and `produce:QUEUE";
const ADMIN_OF_BOTH: &str = "admin:TOPIC` and `admin:QUEUE";

pub(super) static ADMIN: &[Route] = &[
    route(Method::GET, "/v1/queues", "list_queues", Whole(of::<Page<QueueSummary>>)).about(
        "listQueues",
        "admin:*",
        "List the queues by name.",
    ),
    route(Method::POST, "/v1/queues", "create_queue", Nothing).about(
        "createQueue",
        "admin:QUEUE",
        "Make a queue and its dead-letter queue.",
    ),
    route(Method::GET, "/v1/queues/{queue}", "inspect_queue", Whole(of::<QueueReport>)).about(
        "inspectQueue",
        "admin:QUEUE",
        "Show a queue, and what holds its messages back.",
    ),
    route(Method::PATCH, "/v1/queues/{queue}", "update_queue", Nothing).about(
        "updateQueue",
        "admin:QUEUE",
        "Change settings.",
    ),
    route(Method::DELETE, "/v1/queues/{queue}", "delete_queue", Nothing).about(
        "deleteQueue",
        "admin:QUEUE",
        "Delete a queue, its dead-letter queue and their messages.",
    ),
    route(Method::GET, "/v1/queues/{queue}/messages", "peek", Messages).about(
        "peek",
        "admin:QUEUE",
        "See messages, oldest first, without leasing them.",
    ),
    route(Method::POST, "/v1/queues/{queue}/pause", "pause", Nothing).about(
        "pause",
        "admin:QUEUE",
        "Stop deliveries.",
    ),
    route(Method::POST, "/v1/queues/{queue}/resume", "resume", Nothing).about(
        "resume",
        "admin:QUEUE",
        "Undo the pause with the same key.",
    ),
    route(Method::POST, "/v1/queues/{queue}/purge", "purge", Field("purged", of::<u64>)).about(
        "purge",
        "admin:QUEUE",
        "Delete the messages that are not leased.",
    ),
    route(Method::POST, "/v1/queues/{queue}/redrive", "redrive", Field("redriven", of::<u64>))
        .about("redrive", "admin:QUEUE", "Move messages from `NAME.dlq` back to their queue."),
    route(Method::GET, "/v1/queues/{queue}/jobs", "list_jobs", Whole(of::<Page<JobReport>>)).about(
        "listJobs",
        "admin:QUEUE",
        "List jobs, oldest first. A page may be short or empty before the last.",
    ),
    route(Method::GET, "/v1/queues/{queue}/jobs/{id}", "get_job", Whole(of::<JobReport>)).about(
        "getJob",
        "produce:QUEUE",
        "Show a job. One that another key enqueued needs `admin:QUEUE`.",
    ),
    route(Method::GET, "/v1/queues/{queue}/jobs/{id}/wait", "wait_job", Whole(of::<JobReport>))
        .about(
            "waitJob",
            "produce:QUEUE",
            "Show a job as soon as it has ended, or once the wait is over.",
        ),
    route(
        Method::POST,
        "/v1/queues/{queue}/jobs/{id}/cancel",
        "cancel_job",
        Whole(of::<JobReport>),
    )
    .about("cancelJob", "produce:QUEUE", "Cancel a job that has not ended."),
    route(
        Method::POST,
        "/v1/queues/{queue}/jobs/{id}/redrive",
        "redrive_job",
        Whole(of::<JobReport>),
    )
    .about("redriveJob", "produce:QUEUE", "Move a dead job back to its queue."),
    route(
        Method::POST,
        "/v1/queues/{queue}/jobs/{id}/reschedule",
        "reschedule_job",
        Whole(of::<JobReport>),
    )
    .about("rescheduleJob", "produce:QUEUE", "Give a job that is not running another time."),
    route(
        Method::GET,
        "/v1/queues/{queue}/schedules",
        "list_schedules",
        Whole(of::<Page<ScheduleReport>>),
    )
    .about("listSchedules", "admin:QUEUE", "List the schedules by name."),
    route(
        Method::POST,
        "/v1/queues/{queue}/schedules",
        "create_schedule",
        Whole(of::<ScheduleReport>),
    )
    .about("createSchedule", ADMIN_AND_PRODUCE, "Make a schedule."),
    route(
        Method::GET,
        "/v1/queues/{queue}/schedules/{name}",
        "get_schedule",
        Whole(of::<ScheduleReport>),
    )
    .about("getSchedule", "admin:QUEUE", "Show a schedule."),
    route(
        Method::PATCH,
        "/v1/queues/{queue}/schedules/{name}",
        "update_schedule",
        Whole(of::<ScheduleReport>),
    )
    .about("updateSchedule", ADMIN_AND_PRODUCE, "Change the terms that are given."),
    route(Method::DELETE, "/v1/queues/{queue}/schedules/{name}", "delete_schedule", Nothing).about(
        "deleteSchedule",
        "admin:QUEUE",
        "Delete a schedule. Its jobs stay.",
    ),
    route(
        Method::POST,
        "/v1/queues/{queue}/schedules/{name}/pause",
        "pause_schedule",
        Whole(of::<ScheduleReport>),
    )
    .about("pauseSchedule", "admin:QUEUE", "Stop a schedule's ticks."),
    route(
        Method::POST,
        "/v1/queues/{queue}/schedules/{name}/resume",
        "resume_schedule",
        Whole(of::<ScheduleReport>),
    )
    .about("resumeSchedule", ADMIN_AND_PRODUCE, "Start them again, from now."),
    route(
        Method::POST,
        "/v1/queues/{queue}/schedules/{name}/run",
        "run_schedule",
        Field("id", of::<MessageId>),
    )
    .about("runSchedule", ADMIN_AND_PRODUCE, "Enqueue a schedule's message now."),
    route(Method::GET, "/v1/topics", "list_topics", Whole(of::<Page<TopicReport>>)).about(
        "listTopics",
        "admin:*",
        "List the topics by name.",
    ),
    route(Method::POST, "/v1/topics", "create_topic", Whole(of::<TopicReport>)).about(
        "createTopic",
        "admin:TOPIC",
        "Make a topic. Each of its `streams` also needs `publish` and `subscribe` grants.",
    ),
    route(Method::GET, "/v1/topics/{topic}", "inspect_topic", Whole(of::<TopicReport>)).about(
        "inspectTopic",
        "admin:TOPIC",
        "Show a topic, and each binding's lag and loss.",
    ),
    route(Method::PATCH, "/v1/topics/{topic}", "update_topic", Whole(of::<TopicReport>)).about(
        "updateTopic",
        "admin:TOPIC",
        "Change the settings that are given. An empty `streams` gives up all of them.",
    ),
    route(Method::DELETE, "/v1/topics/{topic}", "delete_topic", Nothing).about(
        "deleteTopic",
        "admin:TOPIC",
        "Delete a topic, its records and its bindings.",
    ),
    route(Method::POST, "/v1/topics/{topic}/bindings", "bind", Field("position", of::<u64>)).about(
        "bind",
        ADMIN_OF_BOTH,
        "Put each record into a queue, exactly once and in order.",
    ),
    route(Method::DELETE, "/v1/topics/{topic}/bindings/{queue}", "unbind", Nothing).about(
        "unbind",
        ADMIN_OF_BOTH,
        "End a binding. The queue keeps its messages.",
    ),
    route(Method::GET, "/v1/history", "history", Field("items", of::<Vec<Reading>>)).about(
        "history",
        "admin:*",
        "Show the last hour of all queues, or of one, for which `admin:QUEUE` is enough.",
    ),
    route(Method::GET, "/v1/throttles", "list_throttles", Whole(of::<Page<ThrottleReport>>)).about(
        "listThrottles",
        "admin:*",
        "List the throttles by name.",
    ),
    route(Method::GET, "/v1/throttles/{name}", "inspect_throttle", Whole(of::<ThrottleReport>))
        .about("inspectThrottle", "admin:*", "Show a throttle."),
    route(Method::POST, "/v1/scripts/try", "try_script", Whole(of::<Trial>)).about(
        "tryScript",
        "admin:*",
        "Run a hook on a sample: `on_failure` if it has a `failure`, else `on_enqueue`.",
    ),
    route(Method::GET, "/v1/config", "list_config", Entries).about(
        "listConfig",
        "config:PREFIX*",
        "List the runtime store by key.",
    ),
    route(Method::GET, "/v1/config/{*key}", "get_config", Field("value", of::<String>)).about(
        "getConfig",
        "config:KEY",
        "Read a value.",
    ),
    route(Method::PUT, "/v1/config/{*key}", "set_config", Nothing).about(
        "setConfig",
        "config:KEY",
        "Set a value.",
    ),
    route(Method::DELETE, "/v1/config/{*key}", "delete_config", Field("existed", of::<bool>))
        .about("deleteConfig", "config:KEY", "Remove a key."),
    route(Method::GET, "/v1/keys", "list_keys", Whole(of::<Page<KeySummary>>)).about(
        "listKeys",
        "admin:*",
        "List the API keys.",
    ),
    route(Method::POST, "/v1/keys", "create_key", Whole(of::<NewKey>)).about(
        "createKey",
        "admin:*",
        "Make an API key with grants that the caller holds.",
    ),
    route(Method::PATCH, "/v1/keys/{id}", "grant_key", Nothing).about(
        "grantKey",
        "admin:*",
        "Change a key's grants.",
    ),
    route(Method::DELETE, "/v1/keys/{id}", "revoke_key", Nothing).about(
        "revokeKey",
        "admin:*",
        "Delete a key.",
    ),
    route(Method::GET, "/v1/nodes", "cluster_status", Field("items", of::<Vec<NodeReport>>)).about(
        "listNodes",
        "admin:*",
        "Show the cluster as this node sees it. This needs no quorum.",
    ),
    route(Method::POST, "/v1/nodes", "add_node", Nothing).about(
        "addNode",
        "admin:*",
        "Add a node. The answer comes once it has caught up.",
    ),
    route(Method::DELETE, "/v1/nodes/{id}", "remove_node", Nothing).about(
        "removeNode",
        "admin:*",
        "Move a node's queues to the others, and take it out.",
    ),
    route(Method::GET, "/v1/brokers", "list_brokers", Field("items", of::<Vec<BrokerReport>>))
        .about(
            "listBrokers",
            "admin:*",
            "List the Felix brokers that have this cluster as their control plane.",
        ),
];
