//! Stops a script that has exceeded its CPU time limit. This is all of the crate's `unsafe` code.
#![allow(unsafe_code)]

use catchment_value::cpu_time;
use rquickjs::{Context, qjs};

/// Makes the engine of `context` throw an uncatchable exception once [`cpu_time::is_expired`].
///
/// Native code such as the `Promise` constructor absorbs even that exception, and a loop around it would never end. So
/// the handler also shrinks the stack limit until every call fails, which leaves the engine unusable.
pub(crate) fn install_handler(context: &Context) {
    let runtime = context.get_runtime_ptr();
    context.runtime().set_interrupt_handler(Some(Box::new(move || {
        let is_expired = cpu_time::is_expired();
        if is_expired {
            // SAFETY: `runtime` owns this handler and calls it on its own thread, so it is alive and not shared. The
            // call only sets two integer fields. The safe wrapper would take a lock that the running script holds.
            unsafe { qjs::JS_SetMaxStackSize(runtime, 1) };
        }
        is_expired
    })));
}
