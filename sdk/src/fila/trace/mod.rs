//! Carries a trace from an enqueue to a worker's job, in the W3C trace context headers.

#[cfg(feature = "opentelemetry")]
mod on;

#[cfg(not(feature = "opentelemetry"))]
pub(super) use self::off::{JobSpan, inject};
#[cfg(feature = "opentelemetry")]
pub(super) use self::on::{JobSpan, inject};

#[cfg(not(feature = "opentelemetry"))]
mod off {
    use crate::Headers;
    use crate::fila::Message;

    pub(in crate::fila) fn inject(_: &mut Headers) {}

    pub(in crate::fila) struct JobSpan;

    impl JobSpan {
        pub(in crate::fila) fn start(_: &str, _: &Message) -> Self {
            Self
        }

        pub(in crate::fila) fn enter<T>(&self, call: impl FnOnce() -> T) -> T {
            call()
        }

        pub(in crate::fila) fn run<F, E>(self, work: F, _: fn(&E) -> &str) -> F {
            work
        }
    }
}
