//! Futures that live in the arena, so that a nested step costs no heap allocation.

use std::pin::Pin;
use std::task::{Context, Poll};

use bumpalo::boxed::Box as ArenaBox;
use catchment_bloblang::Arena;

/// A future of any type. The arena frees its memory, and dropping this drops the future.
pub(crate) struct Boxed<'f, T>(&'f mut (dyn Erased<T> + 'f));

impl<'f, T> Boxed<'f, T> {
    pub fn new(arena: &'f Arena, future: impl Future<Output = T> + 'f) -> Self {
        Self(arena.bump().alloc(Some(ArenaBox::pin_in(future, arena.bump()))))
    }
}

trait Erased<T> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<T>;
    fn discard(&mut self);
}

impl<F: Future> Erased<F::Output> for Option<Pin<ArenaBox<'_, F>>> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.as_mut().expect("a future is discarded only with its box").as_mut().poll(cx)
    }

    fn discard(&mut self) {
        *self = None;
    }
}

impl<T> Future for Boxed<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.0.poll(cx)
    }
}

impl<T> Drop for Boxed<'_, T> {
    fn drop(&mut self) {
        self.0.discard();
    }
}
