//! A Rust future that Python polls, and the socket through which Python learns when to poll again.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::Failure;
use crate::runtime::Local;
use crate::values::ToPython;

type Work = Pin<Box<dyn Future<Output = PyResult<Py<PyAny>>> + Send>>;

/// One call of the SDK. It makes progress only when polled, so one that is dropped has taken
/// nothing from a stream.
#[pyclass(generic, module = "felix_fila._native")]
pub(crate) struct Call {
    work: Option<Local<Mutex<Work>>>,
    result: Option<Py<PyAny>>,
    /// What [`Wakeups::take`] names it by.
    #[pyo3(get)]
    token: u64,
}

impl Call {
    pub(crate) fn new<T: ToPython>(
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> PyResult<Self> {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        let work: Work = Box::pin(async {
            let value = work.await?;
            // Only `poll` runs this, and it has the lock already.
            Python::attach(|py| value.to_python(py).map(Bound::unbind))
        });
        let work = Some(Local::new(Mutex::new(work))?);
        Ok(Self { work, result: None, token: TOKENS.fetch_add(1, Relaxed) })
    }
}

#[pymethods]
impl Call {
    /// Whether it is done. If not, `wakeups` will say when to ask again. A failure is raised.
    fn poll(&mut self, wakeups: &Wakeups) -> PyResult<bool> {
        let Some(work) = &self.work else { return Ok(true) };
        let waker = Waker::from(Arc::new(Wakeup { to: wakeups.0.clone(), token: self.token }));
        let mut context = Context::from_waker(&waker);
        let Poll::Ready(result) = work.with(|work| work.lock().as_mut().poll(&mut context))? else {
            return Ok(false);
        };
        self.work = None;
        self.result = Some(result?);
        Ok(true)
    }

    fn result(&mut self) -> Option<Py<PyAny>> {
        self.result.take()
    }

    fn cancel(&mut self) {
        self.work = None;
    }
}

/// The calls that should be polled again. Its descriptor is readable while there are any.
#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Wakeups(Arc<Woken>);

struct Woken {
    tokens: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Arc::new(Woken { tokens: Mutex::default(), reader, writer })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        // The byte goes first, so that a token which misses this round brings a new one.
        let _ = (&self.0.reader).read(&mut [0; 16]);
        std::mem::take(&mut self.0.tokens.lock())
    }
}

struct Wakeup {
    to: Arc<Woken>,
    token: u64,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        let mut tokens = self.to.tokens.lock();
        tokens.push(self.token);
        let is_first = tokens.len() == 1;
        drop(tokens);
        if is_first {
            // A socket that is full is readable already.
            let _ = (&self.to.writer).write(&[0]);
        }
    }
}

/// Declares methods that give a [`Call`]. Each reads its arguments, and runs its body with what
/// the class's `target` method gives: a future of the client, the handle or the stream to use.
macro_rules! calls {
    (impl $class:ident, |$target:pat_param| {$(
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block
    )*}) => {
        #[pyo3::pymethods]
        impl $class {$(
            fn $name(
                &self,
                $($argument: &pyo3::Bound<'_, pyo3::PyAny>),*
            ) -> pyo3::PyResult<$crate::call::Call> {
                $(let $argument: $type = $crate::arguments::named(stringify!($argument), $argument)?;)*
                let target = self.target()?;
                $crate::call::Call::new(async move {
                    let $target = target.await?;
                    let value = $body;
                    Ok(value)
                })
            }
        )*}
    };
}

pub(crate) use calls;
