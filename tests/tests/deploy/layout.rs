//! Tests the directory tree that every package installs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ha_tests::{create_temp_dir, locate_program, run_to_completion};
use tempfile::TempDir;

use crate::{get_source_path, list_directory};

fn stage_package(prefix: &str) -> TempDir {
    let staging_root = create_temp_dir();
    let binary_directory = locate_program("hactl").parent().unwrap().to_owned();
    run_to_completion(
        Command::new(get_source_path("packaging/stage"))
            .arg(binary_directory)
            .arg(staging_root.path())
            .arg(prefix),
    )
    .expect_exit_code(0);
    staging_root
}

fn get_file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// Returns the files that the unit in `unit_text` runs, reads or names as documentation, relative
/// to the staging root.
fn list_referenced_files(unit_text: &str, prefix: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for (key, value) in unit_text.lines().filter_map(|line| line.split_once('=')) {
        let mut tokens = value.split([' ', '"']);
        match key {
            "ExecStart" | "ExecStopPost" => {
                let program = tokens.next().unwrap().trim_start_matches('-');
                files.push(format!("{prefix}/bin/{program}"));
            }
            "Environment" => files.extend(
                tokens
                    .filter(|token| token.starts_with('/'))
                    .map(|token| token.replace("%i", "example")),
            ),
            "Documentation" => files.extend(tokens.map(|link| match link.split_once(':') {
                Some(("man", page)) => {
                    format!("{prefix}/share/man/man1/{}", page.replace("(1)", ".1.gz"))
                }
                _ => link.replace("file:", ""),
            })),
            _ => {}
        }
    }
    files.iter().map(|file| file.trim_start_matches('/').into()).collect()
}

#[test]
fn every_file_referenced_by_a_unit_is_installed() {
    for prefix in ["/usr", "/usr/local"] {
        let staging_root = stage_package(prefix);
        for unit_path in
            list_directory(staging_root.path().join(&prefix[1..]).join("lib/systemd/system"))
        {
            let files = list_referenced_files(&fs::read_to_string(&unit_path).unwrap(), prefix);
            assert!(files.len() >= 4, "{} refers only to {files:?}", get_file_name(&unit_path));
            for file in files {
                assert!(
                    staging_root.path().join(&file).is_file(),
                    "{} needs {file:?}",
                    get_file_name(&unit_path)
                );
            }
        }
    }
}

#[test]
fn daemon_units_differ_only_in_daemon_name() {
    let read_normalized_unit = |daemon: &str| {
        let path = get_source_path(&format!("conf/systemd/ranger-ha-{daemon}.service"));
        fs::read_to_string(path).unwrap().replace(daemon, "DAEMON")
    };
    for sample in list_directory(get_source_path("conf/settings")) {
        if let Some(daemon) = get_file_name(&sample).strip_suffix(".properties") {
            assert_eq!(read_normalized_unit(daemon), read_normalized_unit("usersync"), "{daemon}");
        }
    }
}

#[test]
fn each_program_has_a_man_page_and_completions() {
    let staging_root = stage_package("/usr");
    for program in list_directory(staging_root.path().join("usr/bin")) {
        let program = get_file_name(&program);
        for file in [
            format!("man/man1/{program}.1.gz"),
            format!("bash-completion/completions/{program}.bash"),
            format!("fish/vendor_completions.d/{program}.fish"),
            format!("zsh/site-functions/_{program}"),
        ] {
            assert!(
                staging_root.path().join("usr/share").join(&file).is_file(),
                "{file} is missing"
            );
        }
    }
}

#[test]
fn systemd_accepts_each_unit_and_rates_it_as_hardened() {
    let staging_root = stage_package("/usr");
    let bin_dir = staging_root.path().join("usr/bin");
    let unit_dir = staging_root.path().join("usr/lib/systemd/system");
    for unit_path in list_directory(unit_dir) {
        let text = fs::read_to_string(&unit_path).unwrap();
        if !get_file_name(&unit_path).ends_with(".service") {
            continue;
        }
        // systemd searches a fixed path for programs, so make the paths absolute.
        let patched_text = ["ExecStart=", "ExecStopPost=-"]
            .iter()
            .fold(text, |text, key| text.replace(key, &format!("{key}{}/", bin_dir.display())));
        fs::write(&unit_path, patched_text).unwrap();

        let run_systemd_analyze = |arguments: &[&str]| {
            run_to_completion(Command::new("systemd-analyze").args(arguments).arg(&unit_path))
        };
        // A misspelled key causes only a warning, so check standard error too.
        let stderr = run_systemd_analyze(&["verify", "--man=no"]).expect_exit_code(0).stderr;
        assert!(!stderr.contains("ranger-ha"), "{stderr}");
        run_systemd_analyze(&["security", "--offline=true", "--threshold=25"]).expect_exit_code(0);
    }
}
