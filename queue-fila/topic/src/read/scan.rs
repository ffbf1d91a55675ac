//! Reading a topic forwards, block by block.

use felix_fila_wire::name::Pattern;

use super::{Draft, Source};

impl<S: Source> Draft<'_, S> {
    /// Adds the records from the page's `next` on whose streams match.
    pub(super) fn scan(&mut self, pattern: Option<&Pattern>) -> Result<(), S::Error> {
        let end = self.page.end;
        while self.page.next < end && !self.is_full() {
            let at = self.page.next;
            let (block, resumes_at, is_counted) = self.source.look(|image| {
                let block = image.blocks.from(at).next().copied();
                let resumes_at = block.map_or(end, |block| block.first.min(end));
                (block, resumes_at, !image.has_hole(at, resumes_at))
            });
            let wanted = |stream: &str| pattern.is_none_or(|pattern| pattern.matches(stream));
            let (next, runs) = match block.filter(|_| resumes_at <= at) {
                Some(block) => (block.end().min(end), self.runs(&block, wanted)?),
                None => (resumes_at, None),
            };
            match runs {
                None if !self.page.runs.is_empty() => break,
                None => self.add_gap(is_counted.then_some(next - at)),
                Some(runs) => {
                    for mut run in runs.into_iter().filter(|it| it.end() > at && it.position < end)
                    {
                        run.skip(at.saturating_sub(run.position));
                        if !self.add(run) {
                            return Ok(());
                        }
                    }
                }
            }
            self.page.next = next;
        }
        Ok(())
    }
}
