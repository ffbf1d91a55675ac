//! Just enough HTTP to read a broker's health and metrics, and to post to it.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use crate::PATIENCE;

/// The status and body of `GET path`.
pub fn http_get(addr: SocketAddr, path: &str) -> io::Result<(u16, String)> {
    http_request(addr, &format!("GET {path}"), &[], "")
}

/// The status and body of `POST path`, with an API key if one is given.
pub fn http_post(
    addr: SocketAddr,
    path: &str,
    key: Option<&str>,
    body: &str,
) -> io::Result<(u16, String)> {
    let key = key.map(|key| format!("Authorization: Bearer {key}"));
    http_request(addr, &format!("POST {path}"), key.as_deref().as_slice(), body)
}

/// The status and body of the answer to `line`, such as `GET /`. Each header is `Name: value`.
pub fn http_request(
    addr: SocketAddr,
    line: &str,
    headers: &[&str],
    body: &str,
) -> io::Result<(u16, String)> {
    let length = format!("Content-Length: {}", body.len());
    let headers: String =
        headers.iter().chain([&&*length]).map(|one| format!("{one}\r\n")).collect();
    let mut socket = TcpStream::connect_timeout(&addr, PATIENCE)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    // HTTP/1.0, so that the body is not chunked and ends with the connection.
    socket
        .write_all(format!("{line} HTTP/1.0\r\nHost: {addr}\r\n{headers}\r\n{body}").as_bytes())?;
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
