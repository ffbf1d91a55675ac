//! Lua hooks on a running broker.

use std::time::Duration;

use felix_fila::fila::{AdminError, EnqueueError, NewMessage, QueueSettings, Reason};
use felix_fila_harness::{Broker, PATIENCE};

use crate::sdk_support::*;

const BY_REGION: &str = r#"-- One share for each tenant in each region.
function on_enqueue(msg)
  local region = fila.get("routing.default_region") or "us"
  return { fairness_key = msg.headers["tenant"] .. ":" .. region }
end
"#;

/// Scripts that end get all the time that a debug build needs.
fn patient() -> QueueSettings {
    QueueSettings::new().lua_timeout(Duration::from_secs(10))
}

fn on_enqueue(body: &str) -> String {
    format!("function on_enqueue(msg)\n{body}\nend")
}

#[tokio::test]
async fn on_enqueue_overrules_the_producer_and_follows_the_store_across_a_sigkill() {
    let (mut broker, client) = start(patient().on_enqueue(BY_REGION)).await;
    let send = || client.enqueue(QUEUE, "0").fairness_key("own").header("tenant", "acme");
    send().await.unwrap();
    client.admin().set_config("routing.default_region", "eu").await.unwrap();
    send().await.unwrap();
    broker.restart();
    send().await.unwrap();
    assert!(client.admin().delete_config("routing.default_region").await.unwrap());
    send().await.unwrap();

    let refused = client.enqueue(QUEUE, "0").fairness_key("own").await;
    assert!(
        matches!(&refused, Err(EnqueueError::Script(why)) if why.contains("line 4")),
        "{refused:?}"
    );
    let stored = client.admin().peek(QUEUE).await.unwrap();
    let keys: Vec<_> = stored.iter().map(|one| one.fairness_key.as_deref().unwrap()).collect();
    assert_eq!(keys, ["acme:us", "acme:eu", "acme:eu", "acme:us"]);
}

#[tokio::test]
async fn a_script_that_misbehaves_fails_only_its_own_message() {
    let (_broker, client) = start(QueueSettings::new()).await;
    let (brief, ample) = (Duration::from_millis(50), Duration::from_secs(10));
    for (body, timeout, cause) in [
        ("while true do end", brief, "time limit"),
        ("while true do pcall(function() while true do end end) end", brief, "time limit"),
        ("string.find(('a'):rep(40), ('a*'):rep(40) .. 'b')", brief, "time limit"),
        ("local function f() return 1 + f() end f()", ample, "memory limit"),
        ("local t = {} while true do t[#t + 1] = {} end", ample, "memory limit"),
        ("os.exit(1)", ample, "`os` is not available"),
        ("io.open('data')", ample, "`io` is not available"),
        ("return 42", ample, "table"),
        ("return { weight = 0 }", ample, "weight"),
        ("return { fairnes_key = 'a' }", ample, "fairnes_key"),
        ("return { attributes = { a = ('x'):rep(3000) } }", ample, "limit of 2048"),
    ] {
        let source = on_enqueue(&format!("if msg.payload_size > 1 then {body} end"));
        let settings = QueueSettings::new().on_enqueue(source).lua_timeout(timeout);
        client.admin().update_queue(QUEUE, settings).await.unwrap();
        match &client.enqueue_batch(QUEUE, ["0", "bad", "1"]).await[..] {
            [Ok(_), Err(EnqueueError::Script(why)), Ok(_)] if why.contains(cause) => {}
            other => panic!("{body}: {other:?}"),
        }
    }
}

#[tokio::test]
async fn other_queues_and_deliveries_go_on_while_a_script_spins() {
    let spin = on_enqueue("while msg.headers.spin and not fila.get('stop') do end");
    let (_broker, client) = start(patient().on_enqueue(&spin)).await;
    client.admin().create_queue("other", patient().on_enqueue(&spin)).await.unwrap();
    fill(&client, 1).await;

    // It succeeds only if all that follows is done before its time is up.
    let spinning = client.enqueue_batch(QUEUE, [NewMessage::new("1").header("spin", "")]);
    client.enqueue("other", "0").await.unwrap();
    work(client.consume("other"), 1).await;
    work(client.consume(QUEUE), 1).await;
    client.admin().set_config("stop", "now").await.unwrap();
    spinning.await.remove(0).unwrap();
}

#[tokio::test]
async fn a_script_that_does_not_compile_is_refused_and_the_old_one_stays() {
    let (_broker, client) = start(patient().on_enqueue(BY_REGION)).await;
    let broken = QueueSettings::new().on_enqueue(on_enqueue("return {,}"));
    let refused = client.admin().update_queue(QUEUE, broken).await;
    assert!(
        matches!(&refused, Err(AdminError::Script(why)) if why.contains("line 2")),
        "{refused:?}"
    );
    client.enqueue(QUEUE, "0").header("tenant", "acme").await.unwrap();
    assert_eq!(keys(&work(client.consume(QUEUE), 1).await), ["acme:us"]);
}

#[tokio::test]
async fn on_failure_decides_and_the_policy_does_when_it_fails() {
    let hook = "function on_failure(msg)
      if msg.error == 'fatal' or msg.reason == 'lease_expired' then return { action = 'dlq' } end
      assert(msg.headers.patient)
      return { action = 'retry', delay_ms = if msg.attempts < 3 then 0 else 3600000 }
    end";
    let (mut broker, client) = start(patient().max_attempts(2).on_failure(hook)).await;
    broker.restart();
    let mut consumer = client.consume(QUEUE).await.unwrap();
    for (header, error, nacks) in [("a", "fatal", 1), ("a", "", 2), ("patient", "", 3)] {
        client.enqueue(QUEUE, "0").header(header, "").await.unwrap();
        for _ in 0..nacks {
            next(&mut consumer).await.nack().error(error).await.unwrap();
        }
    }
    fill(&client, 1).await;
    let expiring = next(&mut consumer).await;
    expiring.extend(Duration::from_millis(1)).await.unwrap();

    let causes = dead_letters(&client, 3).await.into_iter().flat_map(|one| one.cause);
    let causes: Vec<_> = causes.map(|cause| (cause.reason, cause.attempts)).collect();
    assert_eq!(causes, [(Reason::Nack, 1), (Reason::Nack, 2), (Reason::LeaseExpired, 1)]);
    wait_for_holds(&client, &["delay: 1"]).await;
}

#[tokio::test]
async fn producers_that_make_a_hook_slow_hold_up_no_other_and_no_other_queue() {
    let setup = Broker::fila(env!("CARGO_BIN_EXE_fila")).env("FILA_SERVER_MAX_INFLIGHT", "32MiB");
    let broker = setup.start();
    let client = connect(broker.addr(), PATIENCE).await;
    let slow = on_enqueue("for _ = 1, if msg.headers.slow then 2e4 else 0 do end");
    client.admin().create_queue(QUEUE, patient().on_enqueue(slow)).await.unwrap();
    client.admin().create_queue("other", QueueSettings::new()).await.unwrap();

    // Together they would fill the server's budget, and keep the hook busy for minutes.
    let message = NewMessage::new(vec![0; 4000]).header("slow", "");
    let mut floods = Vec::new();
    for _ in 0..6 {
        let flooder = connect(broker.addr(), PATIENCE).await;
        floods.push((flooder.enqueue_batch(QUEUE, vec![message.clone(); 2000]), flooder));
    }
    for _ in 0..5 {
        client.enqueue("other", vec![0; 200_000]).await.unwrap();
        client.enqueue(QUEUE, "0").await.unwrap();
    }
    assert!(summary(&client).await.depth < 2000);
}

#[tokio::test]
async fn more_verdicts_than_fit_one_log_entry_are_all_committed() {
    const COUNT: usize = 65_536;
    let hook = "function on_failure(msg) while not fila.get('go') do end end";
    let (_broker, client) = start(patient().max_attempts(1).on_failure(hook)).await;
    fill(&client, COUNT).await;
    let mut consumer = client.consume(QUEUE).prefetch(COUNT as u32).await.unwrap();
    let (error, mut nacks) = ("e".repeat(1024), Vec::new());
    for n in 0..COUNT {
        nacks.push(next(&mut consumer).await.nack().error(&error).send());
        // The first goes ahead, and keeps the hook busy.
        if n == 0 {
            summary(&client).await;
        }
    }
    // Once as many again are leased, the nacks have all freed their slots and wait for the hook.
    fill(&client, COUNT).await;
    wait_for_counts(&client, 0, 2 * COUNT as u64).await;
    client.admin().set_config("go", "").await.unwrap();
    for nack in nacks {
        nack.await.unwrap();
    }
    assert_eq!(summary(&client).await.dead_letters, COUNT as u64);
}
