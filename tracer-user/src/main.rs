use std::process::ExitCode;

fn main() -> ExitCode {
    tracer_user::run(std::env::args_os())
}
