//! Logging from within a worker.

/// Logs at a [`log::Level`], and lets no panic of the application's logger out. The caller may have
/// lent memory to an operation, which would go on using it after the unwinding had ended the loan.
#[macro_export]
macro_rules! log {
    (level: $level:expr, $($message:tt)+) => {
        // The payload is leaked, since its destructor could panic too.
        std::mem::forget(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            ::log::log!($level, $($message)+)
        })))
    };
    ($level:ident, $($message:tt)+) => {
        $crate::log!(level: ::log::Level::$level, $($message)+)
    };
}

/// Says, once in a process, what has happened at a limit that no caller can be told of.
#[macro_export]
macro_rules! warn_once {
    ($($message:tt)+) => {{
        static TOLD: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        if !TOLD.swap(true, std::sync::atomic::Ordering::Relaxed) {
            $crate::log!(Warn, $($message)+);
        }
    }};
}
