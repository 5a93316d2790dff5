//! Tests of `serve_with`, using the `greeter` example.

use ha_tests::{Deployment, Instance, ZooKeeper, wait_until};

use crate::fixture::{create_election_deployment, wait_until_queued};

fn spawn_greeter(deployment: &Deployment, id: &str, greeting: &str) -> Instance {
    let deployment = deployment.clone().with_setting("greeter.text", greeting);
    deployment.spawn_instance(&mut deployment.build_command("greeter", &[], id), id)
}

/// Waits until `instance` is active and has printed `greeting` in its current term.
#[track_caller]
fn wait_for_greeting(instance: &Instance, greeting: &str) {
    let token = instance.wait_for_state("ACTIVE")["token"].take();
    let expected_line = format!("{greeting} from {} in term {token}\n", instance.id());
    wait_until(&format!("stdout ends with {expected_line:?}"), || {
        instance.read_stdout().ends_with(&expected_line)
    });
}

#[test]
fn task_receives_its_settings_in_every_term() {
    let deployment = create_election_deployment(2);
    let first_greeter = spawn_greeter(&deployment, "id1", "Hello");
    wait_for_greeting(&first_greeter, "Hello");
    let second_greeter = spawn_greeter(&deployment, "id2", "Bonjour");
    wait_until_queued(&second_greeter);
    assert_eq!(second_greeter.read_stdout(), "");

    deployment.run_program("hactl", &["switchover", "--to", "id2"], "id1").expect_exit_code(0);
    wait_for_greeting(&second_greeter, "Bonjour");
    wait_until_queued(&first_greeter);
    assert!(second_greeter.terminate_and_wait().success());
    wait_for_greeting(&first_greeter, "Hello");
    assert_eq!(first_greeter.read_stdout().lines().count(), 2);
}

#[test]
fn settings_error_exits_with_78_before_joining_the_election() {
    let deployment = create_election_deployment(2);
    let output = deployment.run_program("greeter", &[], "id1").expect_exit_code(78);
    assert!(output.stderr.contains("greeter.text"), "{output}");
    assert_eq!(output.stdout, "");
    let root_stat =
        ZooKeeper::get_shared().connect_node_client().read_stat(deployment.zookeeper_root());
    assert!(root_stat.is_none(), "{} was created", deployment.zookeeper_root());
}
