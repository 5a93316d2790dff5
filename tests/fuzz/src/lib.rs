//! Runs fuzz targets and property tests as unit tests, which can call a crate's private parsers.
//!
//! A test named `fuzz_NAME` calls [`run_fuzz_target`] with `NAME`. `cargo test` replays the files
//! in `tests/fuzz/inputs/NAME`: the seeds, and every input that has caused a failure. `make fuzz`
//! runs libFuzzer, and saves failing inputs in the same directory.

use std::fs;
use std::path::Path;

use proptest::test_runner::{Config, RngSeed};

/// Returns a proptest configuration that runs `case_count` test cases from a fixed random seed.
pub fn build_seeded_config(case_count: u32) -> Config {
    Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Calls `target` with each stored input for `name`, or with libFuzzer's inputs under `make fuzz`.
/// `target` must not panic or hang on any input.
pub fn run_fuzz_target(name: &str, target: fn(&[u8])) {
    #[cfg(fuzzing)]
    if let Ok(options) = std::env::var("FUZZ_OPTIONS") {
        return run_libfuzzer(&options, target);
    }
    let input_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
    let entries = fs::read_dir(&input_directory)
        .unwrap_or_else(|error| panic!("{input_directory:?}: {error}"));
    for entry in entries {
        let path = entry.expect("the input directory is readable").path();
        println!("{}", path.display());
        target(&fs::read(path).expect("the input file is readable"));
    }
}

/// Fuzzes `target`. `options` contains one libFuzzer command-line argument per line.
#[cfg(fuzzing)]
#[expect(unsafe_code, reason = "FFI call to libFuzzer")]
fn run_libfuzzer(options: &str, target: fn(&[u8])) {
    use std::ffi::{CString, c_char, c_int};

    type Callback = extern "C" fn(*const u8, usize) -> c_int;
    static TARGET: std::sync::OnceLock<fn(&[u8])> = std::sync::OnceLock::new();

    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            argc: *mut c_int,
            argv: *mut *mut *mut c_char,
            callback: Callback,
        ) -> c_int;
    }

    /// A panic cannot unwind out of an `extern "C"` function. It aborts the process, and libFuzzer
    /// saves the input.
    extern "C" fn test_one_input(input_pointer: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes `length` bytes at `input_pointer` that stay valid during the
        // call.
        TARGET.wait()(unsafe { std::slice::from_raw_parts(input_pointer, length) });
        0
    }

    TARGET.set(target).expect("only one fuzz target runs per process");
    let arguments = ["fuzz"].into_iter().chain(options.lines());
    let mut argv: Vec<_> =
        arguments.map(|argument| CString::new(argument).unwrap().into_raw()).collect();
    // SAFETY: the strings in `argv` are never freed.
    unsafe {
        LLVMFuzzerRunDriver(&mut (argv.len() as c_int), &mut argv.as_mut_ptr(), test_one_input)
    };
}
