//! One thread's engine for one script, and its limits.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use catchment_value::cpu_time::{self, CpuBudget};
use rquickjs::context::EvalOptions;
use rquickjs::context::intrinsic::{Date, Eval, Json, MapSet, Promise, Proxy, RegExp, RegExpCompiler, TypedArrays};
use rquickjs::{Context, Ctx, Function, Persistent, Runtime};

use crate::errors::{FILE_NAME, ScriptError, SyntaxError, Thrown};
use crate::{MAX_MEMORY, interrupt, record};

/// Leaves more than half of a thread's usual 2 MiB to whatever calls the script.
const MAX_STACK: usize = 768 << 10;

/// All but `WeakRef`, which would show when garbage is collected, and the timers of `performance`.
type Intrinsics = (Date, Eval, RegExpCompiler, RegExp, Json, Proxy, MapSet, TypedArrays, Promise);

thread_local! {
    /// By the address of the definition, which the engine's weak pointer keeps from being used again.
    static ENGINES: RefCell<HashMap<*const Definition, Engine>> = RefCell::default();
}

pub(crate) struct Definition {
    pub parameter: &'static str,
    pub body: String,
    pub time_limit: Duration,
}

impl Definition {
    pub fn check(&self) -> Result<(), SyntaxError> {
        let context = create_context().map_err(|error| SyntaxError { message: error.to_string(), at: 0 })?;
        let compile = |ctx: Ctx<'_>| self.compile(&ctx).map(drop).map_err(|error| Thrown::take(&ctx, &error));
        // A body with unbalanced braces runs while it is compiled.
        CpuBudget::new(self.time_limit).charge(|| context.with(compile)).map_err(|thrown| thrown.in_code(&self.body))
    }

    fn compile<'js>(&self, ctx: &Ctx<'js>) -> rquickjs::Result<Function<'js>> {
        let mut options = EvalOptions::default();
        (options.strict, options.filename) = (true, Some(FILE_NAME.to_owned()));
        // The inner function lets the body declare a variable with the parameter's name.
        ctx.eval_with_options(format!("(({}) => (function () {{\n{}\n}})())", self.parameter, self.body), options)
    }
}

fn create_context() -> rquickjs::Result<Context> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(MAX_MEMORY);
    runtime.set_max_stack_size(MAX_STACK);
    Context::custom::<Intrinsics>(&runtime).inspect(interrupt::install_handler)
}

/// The functions come first, since they must be dropped before their context.
pub(crate) struct Engine {
    function: Persistent<Function<'static>>,
    edit: Persistent<Function<'static>>,
    context: Context,
    /// What an `async` function has thrown in this call. It reaches no caller, and would pass for success.
    rejection: Rc<Cell<Option<Thrown>>>,
    definition: Weak<Definition>,
}

enum Stop {
    Threw(Thrown),
    TimedOut,
    PendingJob,
}

impl Engine {
    /// Gives `work` the script's function, and the one from the prelude that runs a program on a record.
    pub fn run<T>(
        definition: &Arc<Definition>,
        work: impl for<'js> Fn(&Ctx<'js>, Function<'js>, Function<'js>) -> rquickjs::Result<T>,
    ) -> Result<T, ScriptError> {
        let address = Arc::as_ptr(definition);
        loop {
            // An engine is put back only while it is sound, which it may not be after a panic or a limit.
            let used = ENGINES.with_borrow_mut(|engines| engines.remove(&address));
            let is_fresh = used.is_none();
            let engine = used.map_or_else(|| Self::new(definition), Ok);
            let engine = engine.map_err(|error| format!("cannot start the JavaScript engine: {error}"))?;
            let result = match engine.attempt(definition.time_limit, &work) {
                Ok(result) => Ok(result),
                Err(Stop::Threw(thrown)) if !thrown.is_out_of_memory() => Err(thrown.into_error(&definition.body)),
                // The garbage of earlier records must not count against this one.
                Err(Stop::Threw(_)) if !is_fresh => continue,
                Err(Stop::Threw(_)) => {
                    return Err(format!("the script needs more than {} MiB of memory", MAX_MEMORY >> 20).into());
                }
                Err(Stop::TimedOut) => {
                    let message = format!("the script ran for more than {:?}", definition.time_limit);
                    return Err(ScriptError { is_timeout: true, ..message.into() });
                }
                Err(Stop::PendingJob) => {
                    return Err("the script left work for later, but nothing is awaited".to_owned().into());
                }
            };
            ENGINES.with_borrow_mut(|engines| engines.insert(address, engine));
            return result;
        }
    }

    fn new(definition: &Arc<Definition>) -> rquickjs::Result<Self> {
        ENGINES.with_borrow_mut(|engines| engines.retain(|_, engine| engine.definition.strong_count() > 0));
        let context = create_context()?;
        let rejection = Rc::new(Cell::new(None));
        let noted = Rc::clone(&rejection);
        // Handling a rejection takes a callback, which fails the call anyway.
        context.runtime().set_host_promise_rejection_tracker(Some(Box::new(move |ctx, _, reason, _| {
            // Reading the reason may run the script's code, which must find the place taken if it is rejected again.
            let first = noted.replace(Some(Thrown::default()));
            noted.set(first.or_else(|| Some(Thrown::of(&ctx, &reason))));
        })));
        let (function, edit) = context.with(|ctx| {
            let is_expired = Function::new(ctx.clone(), cpu_time::is_expired)?;
            let arguments = (record::create_native_functions(&ctx)?, is_expired.clone());
            let edit: Function<'_> = ctx.eval::<Function<'_>, _>(include_str!("benthos.js"))?.call(arguments)?;
            ctx.eval::<Function<'_>, _>(include_str!("interrupt.js"))?.call::<_, ()>((is_expired,))?;
            ctx.eval::<(), _>(include_str!("freeze.js"))?;
            rquickjs::Result::Ok((Persistent::save(&ctx, definition.compile(&ctx)?), Persistent::save(&ctx, edit)))
        })?;
        Ok(Self { function, edit, context, rejection, definition: Arc::downgrade(definition) })
    }

    fn attempt<T>(
        &self,
        time_limit: Duration,
        work: &impl for<'js> Fn(&Ctx<'js>, Function<'js>, Function<'js>) -> rquickjs::Result<T>,
    ) -> Result<T, Stop> {
        let call = |ctx: Ctx<'_>| {
            let functions = self.function.clone().restore(&ctx).and_then(|f| Ok((f, self.edit.clone().restore(&ctx)?)));
            functions
                .and_then(|(function, edit)| work(&ctx, function, edit))
                .map_err(|error| Thrown::take(&ctx, &error))
        };
        let budget = CpuBudget::new(time_limit);
        let result = budget.charge(|| self.context.with(call));
        if budget.is_exhausted() || cpu_time::is_expired() {
            Err(Stop::TimedOut)
        } else if self.context.runtime().is_job_pending() {
            Err(Stop::PendingJob)
        } else {
            self.rejection.take().map_or(result, Err).map_err(Stop::Threw)
        }
    }
}
