//! Tests the output of `make demo`.

use std::process::Command;

use ha_tests::{locate_program, run_to_completion};

#[test]
fn demo_prints_initial_sync_two_takeovers_and_later_change() {
    let stdout =
        run_to_completion(Command::new(locate_program("demo")).env_remove("RANGER_ADMIN_URL"))
            .expect_exit_code(0)
            .stdout;
    for expected_line in [
        "group demo_analysts: demo_alice, demo_bob",
        r#"table hr.staff: PII {"level":"low"}"#,
        "group demo_auditors: demo_alice, demo_bob",
        r#"table hr.staff: PII {"level":"high"}"#,
    ] {
        assert!(stdout.contains(expected_line), "{expected_line} is not in {stdout}");
    }
    assert_eq!(stdout.matches("was killed, and").count(), 2, "{stdout}");
}
