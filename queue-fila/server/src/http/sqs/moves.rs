//! Message move tasks, which empty a dead-letter queue.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use felix_fila_wire::fila::limits::check_queue;
use fila_broker::{Definition, Listing, Move, MoveState, clock::system_time, split_name};
use fila_core::Side;
use serde_json::{Map, Value, json};

use super::{
    Sqs,
    address::name_in_arn,
    attributes::is_fifo,
    error::{Error, Kind, Result, invalid},
    input::Input,
};

/// How many tasks a queue remembers.
const HISTORY: usize = 10;

fn not_found(error: impl Into<Error>) -> Error {
    error.into().if_missing(Kind::ResourceNotFoundException)
}

fn arn(input: &mut Input, name: &str) -> Result<Option<String>> {
    let arn = input.optional::<String>(name)?.filter(|arn| !arn.is_empty());
    arn.map(|arn| name_in_arn(&arn).map_err(|why| invalid(format!("{name}: {why}")))).transpose()
}

fn source(input: &mut Input) -> Result<String> {
    arn(input, "SourceArn")?.ok_or_else(|| super::input::missing("SourceArn"))
}

fn handle(source: &str, task: &Move) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{} {source}", task.id))
}

fn parse_handle(handle: &str) -> Option<(String, u64)> {
    let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(handle).ok()?).ok()?;
    let (id, source) = text.split_once(' ').filter(|(_, source)| check_queue(source).is_ok())?;
    Some((source.into(), id.parse().ok()?))
}

impl Sqs {
    pub(super) async fn start_move(&self, mut input: Input) -> Result<Value> {
        let (source, to) = (source(&mut input)?, arn(&mut input, "DestinationArn")?);
        let rate = input.number("MaxNumberOfMessagesPerSecond", 1..=500)?;
        let config = self.client.config(&source).await.map_err(not_found)?;
        let listing = Listing::SourcesOf(source.clone());
        let mut origins = self.client.list_queues(listing, String::new(), usize::MAX).await?;
        if origins.is_empty() {
            return Err(invalid(format!("{source:?} is not the dead-letter queue of any queue")));
        }
        if let Some(to) = &to {
            let target = self.client.config(to).await.map_err(not_found)?;
            let is_alike = is_fifo(&target.definition) == is_fifo(&config.definition);
            if !is_alike || *to == source || split_name(to)?.1 == Side::Dead {
                return Err(invalid("the destination must be another queue of the source's kind"));
            }
            origins.clear();
        }
        let counts = self.client.counts(&source).await?;
        let task = Move {
            id: fastrand::u64(..),
            to,
            origins,
            rate,
            started_at: system_time(),
            to_move: counts.depth + counts.in_flight,
            moved: 0,
            state: MoveState::Running,
        };
        let answer = json!({ "TaskHandle": handle(&source, &task) });
        let start = move |queue: &mut Definition, side| {
            let tasks = &mut queue.controls_mut(side).moves;
            if tasks.iter().any(Move::is_active) {
                let why = "the queue has a task running; wait for it, or cancel it";
                return Err(Kind::UnsupportedOperation.because(why));
            }
            tasks.insert(0, task.clone());
            tasks.truncate(HISTORY);
            Ok(())
        };
        self.client.edit_queue("start_move", &source, start).await.map_err(not_found)??;
        Ok(answer)
    }

    pub(super) async fn cancel_move(&self, mut input: Input) -> Result<Value> {
        let handle: String = input.required("TaskHandle")?;
        let no_task = || Kind::ResourceNotFoundException.because("no running task has that handle");
        let (source, id) = parse_handle(&handle).ok_or_else(no_task)?;
        let cancel = move |queue: &mut Definition, side| {
            let mut tasks = queue.controls_mut(side).moves.iter_mut();
            let task = tasks.find(|task| task.id == id && task.state == MoveState::Running);
            let task = task.ok_or_else(no_task)?;
            task.state = MoveState::Cancelling;
            Ok::<_, Error>(task.moved)
        };
        let moved =
            self.client.edit_queue("cancel_move", &source, cancel).await.map_err(not_found)??;
        Ok(json!({ "ApproximateNumberOfMessagesMoved": moved }))
    }

    pub(super) async fn list_moves(&self, mut input: Input) -> Result<Value> {
        let source = source(&mut input)?;
        let most = input.number("MaxResults", 1..=HISTORY as u32)?.unwrap_or(1) as usize;
        let config = self.client.config(&source).await.map_err(not_found)?;
        let tasks = config.definition.controls(split_name(&source)?.1).moves.iter().take(most);
        Ok(json!({ "Results": tasks.map(|task| self.show_move(&source, task)).collect::<Value>() }))
    }

    fn show_move(&self, source: &str, task: &Move) -> Value {
        let (status, failure) = match &task.state {
            MoveState::Running => ("RUNNING", None),
            MoveState::Cancelling => ("CANCELLING", None),
            MoveState::Cancelled => ("CANCELLED", None),
            MoveState::Completed => ("COMPLETED", None),
            MoveState::Failed(why) => ("FAILED", Some(why)),
        };
        let fields = [
            ("TaskHandle", json!((task.state == MoveState::Running).then(|| handle(source, task)))),
            ("Status", json!(status)),
            ("SourceArn", json!(self.addresses.arn(source))),
            ("DestinationArn", json!(task.to.as_ref().map(|to| self.addresses.arn(to)))),
            ("MaxNumberOfMessagesPerSecond", json!(task.rate)),
            ("ApproximateNumberOfMessagesMoved", json!(task.moved)),
            ("ApproximateNumberOfMessagesToMove", json!(task.to_move)),
            ("FailureReason", json!(failure)),
            ("StartedTimestamp", json!(task.started_at)),
        ];
        let given = fields.into_iter().filter(|(_, value)| !value.is_null());
        given.map(|(name, value)| (name.to_owned(), value)).collect::<Map<_, _>>().into()
    }
}
