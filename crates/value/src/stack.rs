//! Grows the stack on demand, so that deep recursion cannot overflow it.

/// Runs `work` with enough stack for a few dozen levels of recursion, even in a debug build.
#[inline]
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(384 << 10, 4 << 20, work)
}

/// Like [`with_stack`] for one level of a recursion over values. Shallow values never pay for the check.
#[inline(always)]
pub fn with_stack_at<T>(depth: usize, work: impl FnOnce() -> T) -> T {
    if depth % 16 == 15 { with_stack(work) } else { work() }
}
