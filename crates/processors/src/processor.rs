//! The traits that a processor implements.

use catchment_bloblang::Message;

use crate::boxed::Boxed;
use crate::{Batch, Context, Flow, Halt, Problem};

/// A step that handles one record at a time, without waiting. All workers of a stage share it.
pub trait Processor: Send + Sync + 'static {
    /// A catch sees `message` as this leaves it, so change it only once nothing can fail.
    fn process<'a>(&'a self, message: &mut Message<'a>, cx: &Context<'a>) -> Result<Flow<'a>, Problem<'a>>;
}

/// A [`Processor`] that awaits. The worker has other records in flight meanwhile, and may drop the future.
pub trait WaitingProcessor: Send + Sync + 'static {
    /// Whether a dry run may call it, because it heeds [`Context::is_dry_run`]. If not, the record is untested.
    const SUPPORTS_DRY_RUN: bool = false;

    fn process<'a>(
        &'a self,
        message: &mut Message<'a>,
        cx: &Context<'a>,
    ) -> impl Future<Output = Result<Flow<'a>, Problem<'a>>>;
}

/// A step that runs other steps, or needs a whole batch.
pub trait Block: Send + Sync + 'static {
    /// Changes `batch` in place. It holds at least one record, and none has failed. Fail one with [`Context::fail`].
    ///
    /// A block that awaits anything but its own steps must call [`Builder::waits`](crate::Builder::waits).
    fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> impl Future<Output = Result<(), Halt<'a>>>;
}

pub(crate) trait ErasedBlock: Send + Sync {
    fn run<'a: 'f, 'f>(&'a self, batch: &'f mut Batch<'a>, cx: Context<'a>) -> Boxed<'f, Result<(), Halt<'a>>>;
}

impl<B: Block> ErasedBlock for B {
    fn run<'a: 'f, 'f>(&'a self, batch: &'f mut Batch<'a>, cx: Context<'a>) -> Boxed<'f, Result<(), Halt<'a>>> {
        Boxed::new(cx.arena(), Block::run(self, batch, cx))
    }
}

pub(crate) struct Waiting<P>(pub P);

impl<P: WaitingProcessor> Block for Waiting<P> {
    async fn run<'a>(&'a self, batch: &mut Batch<'a>, cx: Context<'a>) -> Result<(), Halt<'a>> {
        if !P::SUPPORTS_DRY_RUN && cx.is_dry_run() {
            return Err(cx.untested());
        }
        // A processor that a dry run may call has no side effects.
        if !P::SUPPORTS_DRY_RUN {
            cx.report_call();
        }
        let result = self.0.process(&mut batch[0].message, &cx).await;
        // Many inputs may wake at once, and the next steps may allocate much.
        cx.reserve_memory(0).await;
        cx.apply(batch, result)
    }
}
