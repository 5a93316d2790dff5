//! A daemon with its own setting. The leader prints `greeter.text` once in each term:
//! `greeter --config ticker.toml --id id1 --set greeter.text=Hello`

use std::process::ExitCode;

fn main() -> ExitCode {
    ha_core::serve_with(
        |settings| Ok(settings.require("greeter.text", "a greeting")?.to_owned()),
        async |lease, greeting| {
            println!("{greeting} from {} in term {}", lease.server_id(), lease.token());
            lease.cancelled().await;
            Ok(())
        },
    )
}
