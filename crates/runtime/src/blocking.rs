//! Keeps blocking calls off the actors' thread.

/// Runs blocking work, such as any call to a broker, on a thread of the runtime's pool.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
