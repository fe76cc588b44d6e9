#![no_main]

use tracer_protocols::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::stream(fuzz::DNS, bytes);
    fuzz::datagrams(bytes);
});
