//! What a step can see and do besides changing its record.

use std::any::Any;
use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use bumpalo::collections::Vec as ArenaVec;
use catchment_bloblang::{Arena, Env, Message, Value};
use catchment_envelope::{FailedUndo, Kind};
use catchment_formats::is_framed;
use catchment_record::Input;
use catchment_secrets::{Scope, Secret};
use catchment_value::cpu_time::{self, CpuBudget};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::boxed::Boxed;
use crate::credentials::mask_in;
use crate::metadata::{HTTP_ERROR, InputView, LAST_ERROR};
use crate::monitor::{Attempt, ExecutionMonitor, RunMode, StepId};
use crate::outcome::UNTESTED;
use crate::stage_info::{Identity, StageInfo};
use crate::state_access::StateAccess;
use crate::suspension::SuspensionClock;
use crate::{Batch, Failure, Flow, Halt, HttpError, Item, Problem, deletes};

/// The memory past which an input may not loop, split, or go on as several records.
pub const MAX_RECORD_MEMORY: usize = 512 << 20;

/// Most inputs need no more polls than this, and each that is timed exactly costs a system call or two.
const UNTIMED_POLL_COUNT: u64 = 4;

thread_local! {
    static CAUGHT: Cell<u64> = const { Cell::new(0) };
}

/// How many failures have been caught on this thread since the last call.
pub fn take_caught() -> u64 {
    CAUGHT.take()
}

/// The state of one input's way through a stage.
pub(crate) struct Run<'a> {
    pub view: InputView<'a>,
    /// The step that a panic is laid to.
    running: Cell<&'a Identity>,
    newest_undo: Cell<Option<&'a Undo<'a>>>,
    /// How much of the arena is not this input's: inputs that wait take turns in one arena.
    others_memory: Cell<usize>,
    cpu_budget: CpuBudget,
    /// The input as the first step got it, which shares its parse with every copy.
    pub as_read: Cell<Option<Message<'a>>>,
    /// Whether a step has tested a change's operation or table.
    may_drop_deletes: Cell<bool>,
    mode: RunMode<'a>,
    /// Present in a stage that has keyed steps or reads event time, where a task runs it.
    pub state: Option<&'a StateAccess<'a>>,
    suspension: SuspensionClock,
}

/// The steps of an `undo`.
pub(crate) trait Compensation {
    fn compensate<'a: 'f, 'f>(&'a self, batch: &'f mut Batch<'a>, cx: Context<'a>) -> Boxed<'f, Result<(), Halt<'a>>>;
}

struct Undo<'a> {
    steps: &'a dyn Compensation,
    message: Message<'a>,
    older: Option<&'a Undo<'a>>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn start(
        stage: &'a StageInfo,
        input: &'a Input<'a>,
        arena: &'a Arena,
        mode: RunMode<'a>,
        state: Option<&'a StateAccess<'a>>,
    ) -> &'a Self {
        let (running, others_memory) = (Cell::new(&stage.output), Cell::new(arena.used_bytes()));
        let (newest_undo, as_read, may_drop_deletes) = Default::default();
        let cpu_budget = CpuBudget::new(stage.cpu_limit);
        arena.bump().alloc(Self {
            view: InputView { stage, input, arena, decoded_key: Cell::new(None), has_decoded_value: Cell::new(false) },
            running,
            newest_undo,
            others_memory,
            cpu_budget,
            as_read,
            may_drop_deletes,
            mode,
            state,
            suspension: SuspensionClock::default(),
        })
    }

    #[inline]
    pub fn context(&'a self) -> Context<'a> {
        Context { run: self, step: &self.view.stage.output, caught: None, among: None, guarded: false }
    }

    /// Runs `work` behind [`Self::catch_panic`], and charges its CPU time to the input.
    #[inline(always)]
    pub fn execute<T>(&'a self, work: impl FnOnce() -> Result<T, Halt<'a>>) -> Result<T, Halt<'a>> {
        self.cpu_budget.charge(|| self.catch_panic(work))
    }

    /// Turns a panic in `work` into a failure of the step that was running.
    #[inline(always)]
    fn catch_panic<T>(&'a self, work: impl FnOnce() -> Result<T, Halt<'a>>) -> Result<T, Halt<'a>> {
        // All that a step can leave half done is in the arena, and is not looked at again.
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(self.panicked(&*payload)))
    }

    /// Polls `work` through [`Self::execute`], and notes the memory that others take while it waits.
    pub fn drive<T>(
        &'a self,
        mut work: Pin<&mut impl Future<Output = Result<T, Halt<'a>>>>,
    ) -> impl Future<Output = Result<T, Halt<'a>>> {
        let (mut paused_at, mut poll_count) = (None, 0_u64);
        poll_fn(move |waker| {
            if let Some(used) = paused_at {
                self.others_memory.update(|others| others + self.view.arena.used_bytes().saturating_sub(used));
            }
            // Many polls that are each shorter than the sampling interval must add up, so they are timed exactly.
            let is_timed = poll_count >= UNTIMED_POLL_COUNT;
            poll_count += 1;
            let polled = self.execute(|| {
                if is_timed {
                    cpu_time::sample_clock();
                }
                let polled = work.as_mut().poll(waker);
                if is_timed && polled.is_pending() {
                    cpu_time::sample_clock();
                }
                Ok(polled)
            });
            let polled = polled.unwrap_or_else(|halt| Poll::Ready(Err(halt)));
            if polled.is_pending() {
                paused_at = Some(self.view.arena.used_bytes());
            }
            polled
        })
    }

    #[cold]
    fn panicked(&'a self, payload: &dyn Any) -> Halt<'a> {
        // Text that was formatted at run time may quote the record, so only a literal is kept.
        let what = match payload.downcast_ref::<&'static str>() {
            Some(text) => self.view.arena.join(&["the processor panicked: ", text]),
            None => "the processor panicked",
        };
        self.context().enter(self.running.get(), false).halt(Problem::new(Kind::Panic, what))
    }

    pub fn has_undos(&self) -> bool {
        self.newest_undo.get().is_some()
    }

    /// Runs the undos, newest first, and gives those that failed.
    pub async fn undo(&'a self, failure: &Failure<'a>) -> &'a [FailedUndo<'a>] {
        let mut failed = ArenaVec::new_in(self.view.arena.bump());
        let cx = self.context().handling(Some(failure));
        self.cpu_budget.reset(self.view.stage.cpu_limit);
        while let Some(undo) = self.newest_undo.get() {
            self.newest_undo.set(undo.older);
            let mut batch = cx.batch([Item::new(undo.message)]);
            // Undos that are each shorter than the sampling interval must add up too.
            let work = std::pin::pin!(async {
                cpu_time::sample_clock();
                let result = undo.steps.compensate(&mut batch, cx).await;
                cpu_time::sample_clock();
                result
            });
            if let Err(Halt(failure)) = self.drive(work).await {
                failed.push(FailedUndo { path: failure.path.into(), what: failure.what.into() });
            }
        }
        failed.into_bump_slice()
    }
}

/// What a step can see and do besides changing its record.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    run: &'a Run<'a>,
    step: &'a Identity,
    /// What `error()` gives.
    caught: Option<&'a catchment_bloblang::Failure<'a>>,
    /// The batch that the record was taken from, and its index there.
    among: Option<&'a (&'a [Message<'a>], usize)>,
    /// Whether some step ahead or outside may handle a failure.
    guarded: bool,
}

impl<'a> Context<'a> {
    /// Where results are made. It lives until the input has settled.
    #[inline]
    pub fn arena(&self) -> &'a Arena {
        self.run.view.arena
    }

    /// The record as the stage read it.
    pub fn input(&self) -> &'a Input<'a> {
        self.run.view.input
    }

    /// Whether [`Flow::Tombstone`] skips the steps that follow.
    pub(crate) fn skips_steps_for_tombstones(&self) -> bool {
        self.run.view.stage.skips_steps_for_tombstones
    }

    pub(crate) fn allow_dropping_deletes(&self) {
        self.run.may_drop_deletes.set(true);
    }

    #[inline]
    pub(crate) fn get_state(&self) -> Result<&'a StateAccess<'a>, Problem<'a>> {
        self.run.state.ok_or(Problem::new(Kind::Mapping, "this step needs its stage's state, which this run lacks"))
    }

    /// The number of effects so far, for [`Self::discard_effects`].
    pub(crate) fn count_effects(&self) -> usize {
        self.run.state.map_or(0, |state| state.effects.borrow().len())
    }

    /// Undoes the writes to state after the first `count` effects, before steps are run again.
    pub(crate) fn discard_effects(&self, count: usize) {
        self.run.state.into_iter().for_each(|state| state.effects.borrow_mut().truncate(count));
    }

    pub(crate) fn has_decoded_key(&self) -> bool {
        self.run.view.decoded_key.get().is_some()
    }

    pub(crate) fn has_decoded_value(&self) -> bool {
        self.run.view.has_decoded_value.get()
    }

    /// Whether the metadata `key` feeds a credential.
    pub(crate) fn is_credential(&self, key: &str) -> bool {
        self.run.view.stage.credentials.contains(key)
    }

    pub fn topology(&self) -> &'a str {
        &self.run.view.stage.topology
    }

    pub fn stage(&self) -> &'a str {
        &self.run.view.stage.name
    }

    /// Whether this is a dry run, in which a step must not wait, log, count, or change anything but its record.
    #[inline]
    pub fn is_dry_run(&self) -> bool {
        match self.run.mode {
            RunMode::Plain => false,
            RunMode::DryRun => true,
            RunMode::Monitored(monitor) => monitor.get_probed_step().is_some_and(|step| step != self.get_step_id()),
        }
    }

    #[inline]
    pub(crate) fn get_monitor(&self) -> Option<&'a dyn ExecutionMonitor> {
        if let RunMode::Monitored(monitor) = self.run.mode { Some(monitor) } else { None }
    }

    pub(crate) fn get_step_id(&self) -> StepId {
        StepId::from_path(&self.step.path)
    }

    /// Tells the circuit breaker that this step is about to call an outside service.
    pub(crate) fn report_call(&self) {
        self.get_monitor().into_iter().for_each(|monitor| monitor.start_call(self.get_step_id()));
    }

    /// Tells the circuit breaker that the call has succeeded.
    #[inline]
    pub(crate) fn report_pass(&self) {
        self.get_monitor().into_iter().for_each(|monitor| monitor.pass_step(self.get_step_id()));
    }

    /// Tells the circuit breaker of a call that has failed, which the step may repeat.
    pub(crate) fn report_failed_attempt(&self, problem: &Problem<'a>, is_unreachable: bool, retry_after: Duration) {
        if let Some(monitor) = self.get_monitor().filter(|_| problem.transient) {
            monitor.fail_attempt(&Attempt { is_unreachable, ..self.describe_attempt(problem, retry_after) });
        }
    }

    /// Tells the circuit breaker of a failed call that no record can have caused, so that it never faults this one.
    pub(crate) fn report_outage(&self, problem: &Problem<'a>, retry_after: Duration) {
        if let Some(monitor) = self.get_monitor() {
            monitor.fail_attempt(&Attempt { is_outage: true, ..self.describe_attempt(problem, retry_after) });
        }
    }

    /// Whether a transient failure of this step would reach a catch or settle the record, instead of being held.
    pub(crate) fn is_transient_failure_final(&self) -> bool {
        self.guarded || self.get_monitor().is_none_or(|monitor| !monitor.is_held_on_failure())
    }

    fn describe_attempt(&self, problem: &Problem<'a>, retry_after: Duration) -> Attempt<'a> {
        let (step, path, shape, kind) = (self.get_step_id(), self.path(), problem.shape(), problem.kind);
        Attempt { step, path, shape, kind, is_unreachable: false, is_outage: false, retry_after }
    }

    /// Whether the node's memory budget lets the input allocate `bytes` more now. If not, `waker` is woken later.
    pub(crate) fn try_reserve_memory(&self, bytes: usize, waker: &std::task::Waker) -> bool {
        self.get_monitor().is_none_or(|monitor| monitor.try_reserve_memory(self.arena().used_bytes() + bytes, waker))
    }

    /// Waits until the node's memory budget lets the input allocate `bytes` more. Hold nothing meanwhile that other
    /// inputs may wait for, since only their completion frees memory.
    pub async fn reserve_memory(&self, bytes: usize) {
        let mut suspension = None;
        poll_fn(|context| {
            if self.try_reserve_memory(bytes, context.waker()) {
                return Poll::Ready(());
            }
            suspension.get_or_insert_with(|| self.run.suspension.suspend());
            Poll::Pending
        })
        .await;
    }

    /// Waits until there are both `bytes` of memory and a permit, and holds no permit while it waits for memory.
    pub(crate) async fn acquire_permit<'s>(&self, permits: &'s Semaphore, bytes: usize) -> SemaphorePermit<'s> {
        loop {
            self.reserve_memory(bytes).await;
            let permit = permits.acquire().await.expect("the semaphore is never closed");
            if self.try_reserve_memory(0, std::task::Waker::noop()) {
                return permit;
            }
        }
    }

    /// Whether a failure may quote an outside service, which may in turn quote the record.
    pub(crate) fn may_quote_responses(&self) -> bool {
        self.run.view.stage.quotes_responses
    }

    /// Returns `None` if `work` takes longer than `limit`, not counting time in [`Self::reserve_memory`].
    pub fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
        self.run.suspension.timeout(limit, work)
    }

    /// Ends a dry run at a step that cannot do without the outside world.
    pub fn untested(&self) -> Halt<'a> {
        // Masking may have copied the text, which is recognized by its address.
        let Halt(failure) = self.halt(Problem::new(Kind::Http, UNTESTED));
        Halt(self.arena().bump().alloc(Failure { what: UNTESTED, ..*failure }))
    }

    /// Masks the values of variables, and the credentials in the metadata of `message`.
    pub fn mask_secrets(&self, text: &'a str, message: &Message<'a>) -> &'a str {
        mask_in(self.arena(), text, Scope::Variables, &self.list_secrets(message))
    }

    /// The credentials in the metadata of `message`.
    pub(crate) fn list_secrets(&self, message: &Message<'a>) -> Vec<Secret> {
        self.run.view.stage.credentials.list_secrets(message, self.arena())
    }

    /// The step's place in the file.
    pub fn path(&self) -> &'a str {
        &self.step.path
    }

    #[inline]
    pub fn batch(&self, items: impl IntoIterator<Item = Item<'a>>) -> Batch<'a> {
        Batch::from_iter_in(items, self.arena().bump())
    }

    /// A copy of the messages of these records.
    pub fn messages(&self, items: &[Item<'a>]) -> &'a [Message<'a>] {
        self.arena().bump().alloc_slice_fill_iter(items.iter().map(|item| item.message))
    }

    /// Lets mappings see the record as the one at `index` of a batch, for `batch_index`, `from_all` and the like.
    #[must_use]
    pub fn among(self, batch: &'a [Message<'a>], index: usize) -> Self {
        Self { among: Some(self.arena().bump().alloc((batch, index))), ..self }
    }

    /// Fails a record at this step.
    pub fn fail(&self, item: &mut Item<'a>, problem: Problem<'a>) -> Result<(), Halt<'a>> {
        let halt = self.halt_masking(problem, &self.list_secrets(&item.message));
        if problem.is_outage { Err(halt) } else { self.raise(item, halt.0) }
    }

    /// Fails a record with a failure that another step had.
    pub fn raise(&self, item: &mut Item<'a>, failure: &'a Failure<'a>) -> Result<(), Halt<'a>> {
        self.halt_if_cpu_time_expired()?;
        item.failure = Some(failure);
        if self.guarded && !failure.unrecoverable { Ok(()) } else { Err(Halt(failure)) }
    }

    /// Fails once the input has taken more than [`MAX_RECORD_MEMORY`], or its CPU time limit. A step that loops
    /// calls it in each iteration.
    pub fn check_limits(&self) -> Result<(), Problem<'a>> {
        if cpu_time::is_expired() {
            return Err(self.describe_cpu_timeout());
        }
        if self.arena().used_bytes().saturating_sub(self.run.others_memory.get()) <= MAX_RECORD_MEMORY {
            return Ok(());
        }
        let what = format_args!("the record needs more than {} MiB of memory", MAX_RECORD_MEMORY >> 20);
        Err(Problem::display(Kind::Limit, what, self.arena()))
    }

    /// Enumerates the records of a batch, and yields a halt in place of any for which [`Self::check_limits`] fails.
    /// Each evaluation has its own memory allowance, so every loop over a batch needs this.
    pub(crate) fn iter_within_limits<I>(
        self,
        items: I,
    ) -> impl ExactSizeIterator<Item = Result<(usize, I::Item), Halt<'a>>>
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        items
            .into_iter()
            .enumerate()
            .map(move |entry| self.check_limits().map(|()| entry).map_err(|problem| self.halt(problem)))
    }

    #[inline(always)]
    pub(crate) fn halt_if_cpu_time_expired(&self) -> Result<(), Halt<'a>> {
        if cpu_time::is_expired() { Err(self.halt(self.describe_cpu_timeout())) } else { Ok(()) }
    }

    /// Where the `timeout` of an enclosing step has expired instead, that step replaces this problem with its own.
    #[cold]
    fn describe_cpu_timeout(&self) -> Problem<'a> {
        let limit = self.run.view.stage.cpu_limit;
        let what = format_args!(
            "the record took more than {limit:?} of CPU time; raise the stage's `cpu_limit` to allow more"
        );
        Problem::display(Kind::Timeout, what, self.arena())
    }

    /// Carries out what a processor said of the one record in `batch`.
    pub(crate) fn apply(&self, batch: &mut Batch<'a>, result: Result<Flow<'a>, Problem<'a>>) -> Result<(), Halt<'a>> {
        match result {
            Ok(Flow::Keep | Flow::Tombstone) => {}
            Ok(Flow::Drop) => {
                if self.run.view.stage.guards_deletes && !self.run.may_drop_deletes.get() {
                    deletes::check_drop(&batch[0].message).map_err(|problem| self.halt(problem))?;
                }
                self.run.state.into_iter().for_each(|state| state.dropped.set(Some(batch[0].message)));
                batch.clear();
            }
            Ok(Flow::Split(messages)) => return self.split(batch, messages),
            Err(problem) => return self.fail(&mut batch[0], problem),
        }
        Ok(())
    }

    fn split(&self, batch: &mut Batch<'a>, messages: &[Message<'a>]) -> Result<(), Halt<'a>> {
        let mut whole = batch[0];
        if let Err(problem) = self.check_limits() {
            return self.fail(&mut batch[0], problem);
        }
        batch.clear();
        batch.extend(messages.iter().map(|message| {
            whole.message = *message;
            whole
        }));
        Ok(())
    }

    /// A failure of this step that goes past every catch.
    pub(crate) fn halt(&self, problem: Problem<'a>) -> Halt<'a> {
        self.halt_masking(problem, &[])
    }

    /// Every failure of a step is made here, so no step needs to mask its own text.
    fn halt_masking(&self, problem: Problem<'a>, record_secrets: &[Secret]) -> Halt<'a> {
        // An interrupted step reports the interruption in its own terms, and does not know the limit.
        let problem = if cpu_time::is_expired() { self.describe_cpu_timeout() } else { problem };
        let problem = self.explain_framing(problem);
        let Problem { code, kind, unrecoverable, transient, is_access_denied, http_error, .. } = problem;
        let mask_text = |text: &'a str| mask_in(self.arena(), text, Scope::Variables, record_secrets);
        let (what, shape) = (mask_text(problem.what), problem.shape());
        let shape = if shape == problem.what { what } else { mask_text(shape) };
        let Identity { name, label, path } = self.step;
        let parsed =
            self.run.as_read.get().filter(|it| !self.guarded && it.is_untouched()).and_then(|message| message.parsed());
        let input_is_plain_object = parsed.map(|value| value.as_object().is_some_and(|it| it.get("_error").is_none()));
        let failure = Failure {
            what,
            shape,
            code,
            kind,
            name,
            label,
            path,
            unrecoverable,
            transient,
            is_access_denied,
            http_error,
            undone: false,
            failed_undos: &[],
            input_is_plain_object,
        };
        Halt(self.arena().bump().alloc(failure))
    }

    /// Names the likely cause where an input is not JSON because it starts with a schema id.
    fn explain_framing(&self, problem: Problem<'a>) -> Problem<'a> {
        let is_unparsed = |message: Message<'a>| message.parsed().is_none();
        if matches!(problem.kind, Kind::Decode | Kind::Schema)
            && problem.what.contains("the content is ")
            && self.run.as_read.get().is_some_and(is_unparsed)
            && is_framed(&self.input().record)
        {
            let what = "the content is not JSON, and appears to be in the schema registry's framing; set the stream's \
                        `format` to avro, protobuf or json_schema";
            return Problem { what, shape: None, ..problem };
        }
        problem
    }

    /// Notes that the step has run, and left these records.
    #[inline]
    pub(crate) fn finished(&self, batch: &[Item<'a>]) {
        if self.get_monitor().is_some() && batch.iter().all(|item| item.failure.is_none()) && !self.is_dry_run() {
            self.report_pass();
        }
    }

    /// Takes the failure off a record for a catch.
    pub(crate) fn catch(&self, item: &mut Item<'a>) -> Option<&'a Failure<'a>> {
        let failure = item.failure.take()?;
        CAUGHT.set(CAUGHT.get() + u64::from(!self.is_dry_run()));
        item.message.set_meta(self.arena(), LAST_ERROR, Value::string(failure.what));
        match failure.http_error {
            Some(HttpError { status, body }) => {
                let fields = [("status", Value::Int((*status).into())), ("body", Value::string(body))];
                item.message.set_meta(self.arena(), HTTP_ERROR, Value::object(self.arena(), fields));
            }
            None if item.message.meta(HTTP_ERROR).is_some() => item.message.delete_meta(self.arena(), HTTP_ERROR),
            None => {}
        }
        Some(failure)
    }

    /// Sets what `error()` gives.
    pub(crate) fn handling(self, failure: Option<&Failure<'a>>) -> Self {
        let caught = failure.map(|&Failure { what, name, label, path, .. }| {
            &*self.arena().bump().alloc(catchment_bloblang::Failure { what, name, label, path })
        });
        Self { caught, ..self }
    }

    pub(crate) fn mark_for_undo(&self, steps: &'a dyn Compensation, message: Message<'a>) {
        if self.is_dry_run() {
            return;
        }
        let older = self.run.newest_undo.get();
        self.run.newest_undo.set(Some(self.arena().bump().alloc(Undo { steps, message, older })));
    }

    /// The context of a step within this one.
    #[inline]
    pub(crate) fn enter(&self, step: &'a Identity, catch_ahead: bool) -> Self {
        self.run.running.set(step);
        Self { step, among: None, guarded: self.guarded | catch_ahead, ..*self }
    }

    /// Notes that this step runs again, after those within it.
    #[inline]
    pub(crate) fn resume(&self) {
        self.run.running.set(self.step);
    }

    pub(crate) fn guarded(self) -> Self {
        Self { guarded: true, ..self }
    }

    #[inline]
    pub(crate) fn env(&self) -> Env<'a> {
        let (batch, index) = self.among.copied().unwrap_or((&[], 0));
        Env { arena: self.arena(), batch, index, failure: self.caught }
    }
}
