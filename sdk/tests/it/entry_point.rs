//! The client of both brokers, when it was not given both.

use std::time::Duration;

use felix_fila::{Client, ConnectError, fila};

use crate::peer::Broker;

#[tokio::test]
async fn a_client_needs_an_address_and_a_sensible_timeout() {
    assert!(matches!(Client::builder().connect().await, Err(ConnectError::NoAddress)));
    for timeout in [Duration::ZERO, Duration::MAX] {
        let refused = Client::builder().fila("127.0.0.1:0").fila_timeout(timeout).connect().await;
        assert!(matches!(refused, Err(ConnectError::Fila(fila::ConnectError::Invalid(_)))));
    }
}

#[tokio::test]
async fn a_call_to_felix_without_its_address_says_so() {
    let (_broker, client) = Broker::start().await;
    let errors = [
        client.publish("prices", "1").await.unwrap_err().to_string(),
        client.subscribe("prices").await.unwrap_err().to_string(),
        client.cache().get("key").await.unwrap_err().to_string(),
    ];
    assert!(errors.iter().all(|error| error.contains("no Felix address")), "{errors:?}");
}
