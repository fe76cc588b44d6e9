#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tracer_symbols::fuzz::instructions(bytes));
