//! `async-nats-checks CHECK URL URL` runs one check with unmodified async-nats, and panics if it fails.
//!
//! `TOKEN`, or `PASSWORD`, and `CERTIFICATE` say how to connect. `test_async_nats.py` starts the
//! servers, and ends a check that waits too long.

use std::collections::BTreeSet;
use std::env;
use std::time::Duration;

use async_nats::{Client, ConnectOptions, HeaderMap, Message, RequestErrorKind, Subscriber};
use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let args: Vec<_> = env::args().skip(1).collect();
    let [check, first, second] = &args[..] else { return Err("give a check and two URLs".into()) };
    let (reader, writer) = (connect(first).await?, connect(second).await?);
    match check.as_str() {
        "publish" => publish(reader, writer).await,
        "wildcards" => wildcards(reader, writer).await,
        "headers" => headers(reader, writer).await,
        "requests" => requests(reader, writer).await,
        "groups" => groups(reader, writer).await,
        "drain" => drain(reader, writer).await,
        "reconnect" => reconnect(reader, writer).await,
        _ => Err("there is no such check".into()),
    }?;
    println!("passed");
    Ok(())
}

async fn connect(url: &str) -> Result<Client> {
    let mut options =
        ConnectOptions::new().connection_timeout(Duration::from_secs(60)).request_timeout(None);
    if let Ok(token) = env::var("TOKEN") {
        options = options.token(token);
    }
    if let Ok(password) = env::var("PASSWORD") {
        options = options.user_and_password("app".into(), password);
    }
    if let Ok(path) = env::var("CERTIFICATE") {
        options = options.add_root_certificates(path.into()).require_tls(true);
    }
    Ok(options.connect(url).await?)
}

async fn publish(reader: Client, writer: Client) -> Result {
    let mut payloads = vec![vec![], (0..=255).collect(), vec![b'x'; writer.max_payload()]];
    payloads.extend((0..500).map(|number| format!("{number}\r\n").into_bytes()));
    let mut subscriber = reader.subscribe("orders").await?;
    settle(&reader).await;
    for payload in &payloads {
        writer.publish("orders", payload.clone().into()).await?;
    }
    for payload in payloads {
        assert_eq!(next(&mut subscriber).await.payload, payload);
    }
    Ok(())
}

async fn wildcards(reader: Client, writer: Client) -> Result {
    let (one, rest) = (reader.subscribe("w.*").await?, reader.subscribe("w.>").await?);
    settle(&reader).await;
    for subject in ["w", "v.a", "w.a.b", "w.a"] {
        writer.publish(subject, "".into()).await?;
    }
    for (subscriber, expected) in [(one, &["w.a"][..]), (rest, &["w.a", "w.a.b"])] {
        let heard = subscriber.take(expected.len()).map(|message| message.subject.to_string());
        let mut heard: Vec<_> = heard.collect().await;
        heard.sort();
        assert_eq!(heard, expected);
    }
    Ok(())
}

async fn headers(reader: Client, writer: Client) -> Result {
    let mut headers = HeaderMap::new();
    for (name, value) in [("Trace-Id", "7f3a"), ("via", "one"), ("via", "two")] {
        headers.append(name, value);
    }
    let mut subscriber = reader.subscribe("headed").await?;
    settle(&reader).await;
    writer.publish_with_headers("headed", headers.clone(), "body".into()).await?;
    let message = next(&mut subscriber).await;
    assert_eq!((message.headers, message.payload), (Some(headers), "body".into()));
    Ok(())
}

async fn requests(service: Client, caller: Client) -> Result {
    shout(&service, "shout").await?;
    settle(&service).await;
    for number in 0..50 {
        let reply = caller.request("shout", format!("word {number}").into()).await?;
        assert_eq!(reply.payload, format!("WORD {number}"));
    }
    let unheard = caller.request("nobody", "".into()).await;
    assert_eq!(unheard.unwrap_err().kind(), RequestErrorKind::NoResponders);
    Ok(())
}

async fn groups(one: Client, other: Client) -> Result {
    let mut members = Vec::new();
    for (member, client) in [&one, &other].into_iter().enumerate() {
        let subscriber = client.queue_subscribe("work", "workers".into()).await?;
        members.push(subscriber.map(move |message| (member, number(message))));
        settle(client).await;
    }
    publish_numbers(&one, "work").await?;
    let heard = stream::select_all(members).take(COUNT);
    let (members, numbers): (BTreeSet<_>, BTreeSet<_>) = heard.unzip().await;
    assert_eq!((members.len(), numbers), (2, (0..COUNT).collect()));
    Ok(())
}

async fn drain(reader: Client, writer: Client) -> Result {
    let subscriber = reader.subscribe("drained").await?;
    settle(&reader).await;
    publish_numbers(&writer, "drained").await?;
    settle(&writer).await;
    // This client's drain does not wait for what the server has yet to send.
    settle(&reader).await;
    reader.drain().await?;
    assert_eq!(subscriber.map(number).collect::<Vec<_>>().await, Vec::from_iter(0..COUNT));
    Ok(())
}

/// The test kills the server of `mover` when this prints "ready".
async fn reconnect(mover: Client, caller: Client) -> Result {
    shout(&mover, "shout.*").await?;
    ask_everywhere(&caller).await;
    let lost = mover.server_info().server_id;
    println!("ready");
    while mover.server_info().server_id == lost {
        sleep(Duration::from_millis(20)).await;
    }
    ask_everywhere(&caller).await;
    Ok(())
}

/// Asks on enough subjects that each of Felix's brokers owns some, each until it is answered.
async fn ask_everywhere(caller: &Client) {
    for number in 0..12 {
        let ask = || caller.request(format!("shout.{number}"), "word".into());
        let reply = loop {
            match timeout(Duration::from_secs(1), ask()).await {
                Ok(Ok(reply)) => break reply,
                _ => sleep(Duration::from_millis(50)).await,
            }
        };
        assert_eq!(reply.payload, "WORD");
    }
}

/// Answers requests on `pattern` in upper case.
async fn shout(client: &Client, pattern: &'static str) -> Result {
    let mut requests = client.queue_subscribe(pattern, "workers".into()).await?;
    let client = client.clone();
    tokio::spawn(async move {
        while let Some(Message { reply, payload, .. }) = requests.next().await {
            client.publish(reply.unwrap(), payload.to_ascii_uppercase().into()).await.unwrap();
        }
    });
    Ok(())
}

/// A round trip to the server. This client's `flush` only empties its own buffer.
async fn settle(client: &Client) {
    let unheard = client.request("nobody", "".into()).await;
    assert_eq!(unheard.unwrap_err().kind(), RequestErrorKind::NoResponders);
}

const COUNT: usize = 200;

async fn publish_numbers(client: &Client, subject: &'static str) -> Result {
    for number in 0..COUNT {
        client.publish(subject, number.to_string().into()).await?;
    }
    Ok(())
}

fn number(message: Message) -> usize {
    str::from_utf8(&message.payload).unwrap().parse().unwrap()
}

async fn next(subscriber: &mut Subscriber) -> Message {
    subscriber.next().await.expect("the subscription ended")
}
