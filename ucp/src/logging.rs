//! Logging from within a worker.

/// Logs at a [`log::Level`], and lets no panic of the application's logger out. The caller may have
/// lent memory to an operation, which would go on using it after the unwinding had ended the loan.
macro_rules! log {
    (level: $level:expr, $($message:tt)+) => {
        // The payload is leaked, since its destructor could panic too.
        std::mem::forget(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            log::log!($level, $($message)+)
        })))
    };
    ($level:ident, $($message:tt)+) => {
        log!(level: log::Level::$level, $($message)+)
    };
}
