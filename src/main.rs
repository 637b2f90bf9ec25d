fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started yet.
    unsafe { ralph_flow::main() }
}
