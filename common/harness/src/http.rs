//! Just enough HTTP to read a broker's health and metrics.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use crate::PATIENCE;

/// The status and body of `GET path`.
pub fn http_get(addr: SocketAddr, path: &str) -> io::Result<(u16, String)> {
    let mut socket = TcpStream::connect_timeout(&addr, PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    // HTTP/1.0, so that the body is not chunked and ends with the connection.
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {addr}\r\n\r\n").as_bytes())?;
    let answer = io::read_to_string(socket)?;
    let parsed = answer
        .split_once("\r\n\r\n")
        .and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP answer: {answer:?}")))
}

/// The value of `series` on a Prometheus page: `name{label="x"}` for one, `name` for the sum of
/// all with that name.
pub fn metric(page: &str, series: &str) -> Option<f64> {
    page.lines()
        .filter(|line| line.strip_prefix(series).is_some_and(|rest| rest.starts_with([' ', '{'])))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .reduce(|sum, value| sum + value)
}
