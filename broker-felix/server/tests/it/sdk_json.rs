//! The SDK's typed payloads, through both brokers.

use std::time::Duration;

use felix_fila::fila::{self, JobState, QueueSettings, TopicSettings};
use felix_fila::{Job, JobError, json};
use serde::{Deserialize, Serialize};

use crate::sdk_testing::brokers;
use crate::support::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: Vec<u32>,
}

fn order() -> Order {
    Order { customer: "Zoë".into(), cents: vec![100, 8] }
}

async fn total(job: Job, order: Order) -> Result<(), JobError> {
    if job.attempt() == 1 {
        Err("a failure of the handler is still retried")?;
    }
    job.set_result(json::encode(&order.cents.iter().sum::<u32>())?);
    Ok(())
}

#[tokio::test]
async fn a_worker_gets_values_and_what_it_cannot_read_dies_at_once_with_the_reason() {
    let brokers = brokers().start().await.unwrap();
    let fila = brokers.client().fila();
    for queue in ["run_json", "job_json"] {
        let keep = Duration::from_secs(3600);
        let settings = QueueSettings::new().backoff(Duration::ZERO).keep_results(keep);
        fila.admin().create_queue(queue, settings).await.unwrap();
        let add = async |payload| fila.job(queue, fila.enqueue(queue, payload).await.unwrap().id);
        let good = add(json::encode(&order()).unwrap()).await;
        let bad = [
            (add(r#"{"customer":"acme","cents":[1,"2"]}"#.into()).await, "cents[1]: invalid type"),
            (add(vec![0xff].into()).await, "expected value"),
        ];

        let worker = fila.worker(queue).limit(4);
        let by_hand = |job: Job| async move { total(job.clone(), job.json()?).await };
        let report = match queue {
            "run_json" => patiently(tokio::spawn(worker.run_json(total))).await.unwrap(),
            _ => patiently(worker.run(by_hand)).await,
        };
        assert_eq!(report.map(|it| (it.acked, it.nacked)), Ok((1, 3)));
        assert_eq!(good.get().await.unwrap().result().map(json::decode), Some(Ok(108)));
        for (job, reason) in bad {
            let job = job.get().await.unwrap();
            assert_eq!((job.state(), job.attempt()), (JobState::Dead, 1));
            let error = job.error().unwrap();
            assert!(error.contains("Order") && error.contains(reason), "{error}");
        }
    }
}

#[tokio::test]
async fn a_value_arrives_as_an_event_a_record_a_message_a_reply_and_a_cache_entry() {
    let brokers = brokers().start().await.unwrap();
    let (client, admin) = (brokers.client(), brokers.client().fila().admin());
    admin.create_topic("orders", TopicSettings::new().streams(["orders.*"])).await.unwrap();
    admin.create_queue("billing", QueueSettings::new()).await.unwrap();
    admin.bind("orders", "billing").await.unwrap();
    let payload = json::encode(&order()).unwrap();

    let mut orders = client.subscribe("orders.*").await.unwrap();
    client.publish("orders.acme", payload.clone()).await.unwrap();
    assert_eq!(next_event(&mut orders).await.json(), Ok(order()));
    let mut reader = client.topic("orders").read().await.unwrap();
    let Ok(fila::Received::Record(record)) = patiently(reader.next()).await else { panic!() };
    assert_eq!(record.json(), Ok(order()));
    let mut billing = client.consume("billing").await.unwrap();
    assert_eq!(patiently(billing.next()).await.unwrap().unwrap().json(), Ok(order()));

    let mut requests = client.subscribe("names").await.unwrap();
    let respond = async {
        let request = next_event(&mut requests).await;
        let name = request.json::<Order>().unwrap().customer;
        client.reply(&request, json::encode(&name).unwrap()).await.unwrap();
    };
    let (reply, ()) = tokio::join!(client.request("names", payload.clone()), respond);
    assert_eq!(reply.unwrap().json(), Ok("Zoë"));

    client.cache().put("last", payload).await.unwrap();
    assert_eq!(client.cache().get("last").await.unwrap().map(json::decode), Some(Ok(order())));
}
