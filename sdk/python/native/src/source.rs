//! What Python iterates over: a subscription, a consumer, a reader, a listing or a backup.

use std::future::{Ready, ready};
use std::sync::Arc;

use pyo3::prelude::*;
use tokio::sync::{Mutex, SetOnce};

use crate::errors::Failure;
use crate::runtime::Local;

/// A stream that several callers may read in turn, and any may close while others wait.
pub(crate) struct Source<T>(Local<Arc<Stream<T>>>);

pub(crate) type Target<T> = Ready<Result<Arc<Stream<T>>, Failure>>;

pub(crate) struct Stream<T> {
    inner: Mutex<Option<T>>,
    closed: SetOnce<()>,
}

impl<T> Source<T> {
    pub(crate) fn new(inner: T) -> Result<Self, Failure> {
        let stream = Stream { inner: Mutex::new(Some(inner)), closed: SetOnce::new() };
        Ok(Self(Local::new(Arc::new(stream))?))
    }

    pub(crate) fn with<R>(&self, use_stream: impl FnOnce(&Stream<T>) -> R) -> Result<R, Failure> {
        self.0.with(|stream| use_stream(stream))
    }

    pub(crate) fn stream(&self) -> PyResult<Target<T>> {
        Ok(ready(Ok(self.0.with(Arc::clone)?)))
    }
}

impl<T> Stream<T> {
    /// What `take` gives, unless the stream is closed or another read has its turn.
    pub(crate) fn try_read<I>(&self, take: impl FnOnce(&mut T) -> Option<I>) -> Option<I> {
        self.inner.try_lock().ok()?.as_mut().and_then(take)
    }

    /// What `next` gives, which must be cancel safe, or nothing once the stream is closed.
    pub(crate) async fn read<I>(&self, next: impl AsyncFnOnce(&mut T) -> I) -> Option<I> {
        tokio::select! {
            biased;
            item = async { Some(next(self.inner.lock().await.as_mut()?).await) } => item,
            _ = self.closed.wait() => None,
        }
    }

    /// Ends every read, and gives the stream up.
    pub(crate) async fn close(&self) -> Option<T> {
        let _ = self.closed.set(());
        self.inner.lock().await.take()
    }
}

/// Declares a class that is a [`Source`] and nothing else.
macro_rules! source {
    ($class:ident($inner:ty)) => {
        #[pyo3::pyclass(frozen, module = "felix_fila._native")]
        pub(crate) struct $class($crate::source::Source<$inner>);

        impl $class {
            fn new(inner: $inner) -> Result<Self, $crate::errors::Failure> {
                $crate::source::Source::new(inner).map(Self)
            }

            fn target(&self) -> pyo3::PyResult<$crate::source::Target<$inner>> {
                self.0.stream()
            }
        }

        $crate::values::handles!($class);
    };
}

pub(crate) use source;
