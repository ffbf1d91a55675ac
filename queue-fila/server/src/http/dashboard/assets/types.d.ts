// What the dashboard reads of the API's answers. `api/openapi.json` describes them in full.

export interface Hold {
  reason: string;
  throttle: string | null;
  messages: number;
}

export interface Totals {
  since: number;
  enqueued: number;
  delivered: number;
  acked: number;
  nacked: number;
  expired: number;
}

export interface QueueSummary {
  name: string;
  depth: number;
  in_flight: number;
  delayed: number;
  dead_letters: number;
  consumers: number;
  fairness_keys: number;
  oldest_age_ms: number | null;
  paused: boolean;
  held_by: Hold[];
  totals: Totals;
}

export interface KeyReport {
  key: string | null;
  weight: number;
  depth: number;
  in_flight: number;
  recent_deliveries: number;
  recent_use: number;
  recent_wait_ms: number | null;
}

export interface QueueReport extends QueueSummary {
  settings: Record<string, unknown>;
  paused_keys: string[];
  largest_keys: KeyReport[];
  busiest_keys: KeyReport[];
  recent_deliveries: number;
  recent_use: number;
  fed_by: string[];
}

export interface Reading {
  at: number;
  depth: number;
  in_flight: number;
  oldest_age_ms: number;
  enqueued: number;
  acked: number;
  failed: number;
}

export interface Job {
  id: string;
  state: string;
  fairness_key: string | null;
  attempt: number;
  priority: number;
  cost: number;
  enqueued_at: number;
  due_at: number | null;
  started_at: number | null;
  ended_at: number | null;
  expires_at: number | null;
  kept_until: number | null;
  error: string | null;
  progress: number | null;
  held_by: Hold[];
  headers: Record<string, string>;
  result: string | null;
  result_base64: string | null;
}

export interface Schedule {
  name: string;
  terms: { cron?: string; every_ms?: number; tz?: string; payload?: string };
  paused: boolean;
  next_runs: number[];
  last_job: string | null;
  runs: number;
  missed: number;
  skipped: number;
  error: string | null;
}

export interface Cause {
  reason: string;
  attempts: number;
  at: number;
  error: string | null;
}

export interface Peeked {
  id: string;
  fairness_key: string | null;
  in_flight: boolean;
  attempts: number;
  enqueued_at: number;
  due_at: number | null;
  expires_at: number | null;
  cause: Cause | null;
  headers: Record<string, string>;
  attributes: Record<string, string>;
  payload?: string;
  payload_base64?: string;
}

export interface Binding {
  queue: string;
  stream: string | null;
  position: number;
  lag: number;
  lag_bytes: number;
  lost: number;
}

export interface TopicReport {
  name: string;
  settings: { streams?: string[]; retention_ms: number; max_bytes: number; on_full: string };
  first_position: number;
  next_position: number;
  records: number;
  bytes: number;
  stream_count: number;
  oldest_at: number | null;
  bindings: Binding[];
}

export interface TopicRecord {
  position: number;
  stream: string;
  seq: number;
  time: number;
  key: string | null;
  headers: Record<string, string>;
  payload?: string;
  payload_base64?: string;
}

export interface RecordPage {
  records: TopicRecord[];
  gap: { missed: number | null } | null;
  next: number;
  end: number;
}

export interface Throttle {
  name: string;
  limits: { count: number; window_ms: number }[];
  by?: string[];
  cost?: boolean;
}

export interface ThrottleReport extends Throttle {
  queues: string[];
  active_buckets: number;
  buckets_at_limit: number;
  waiting: number;
}

export interface NodeReport {
  id: number;
  addr: string | null;
  state: string;
  meta_leader: boolean;
  queues_kept: number;
  queues_led: number;
  server: string | null;
  error: string | null;
}

export interface BrokerReport {
  id: string;
  addr: string;
  version: string;
  sync_interval_ms: number;
  silent_ms: number | null;
  health: {
    uptime_ms: number;
    connections: number;
    streams: number;
    subscribers: number;
    published: number;
    dropped: number;
  } | null;
}

export interface Entry {
  key: string;
  value: string;
}

/** What each path lists. */
export interface Listings {
  queues: QueueSummary;
  topics: TopicReport;
  throttles: ThrottleReport;
  nodes: NodeReport;
  brokers: BrokerReport;
  config: Entry;
}

export interface Page<T> {
  items: T[];
  next?: string | null;
}

/** Anything that can be put in an element. A string is always text. */
export type Child = Node | string | false | null | undefined | Child[];

/** How well something is. */
export type Tone = "good" | "warn" | "bad" | "info" | "idle";

/** One page of the dashboard. */
export interface View {
  title: string;
  /** The address of its link in the top bar. */
  section: string;
  /** Fetches what it shows, and gives the function that draws it. */
  load(): Promise<() => Child>;
}
