//! Generates man pages and shell completions from a program's `clap` definition.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap_complete::Shell;

/// Each shell's completion directory, relative to a `share` directory.
const COMPLETION_DIRECTORIES: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/site-functions"),
];

/// Write man pages and shell completions
#[derive(clap::Args, Clone, Debug)]
pub struct Manual {
    /// Output directory, such as /usr/local/share or ~/.local/share
    #[arg(value_hint = clap::ValueHint::DirPath)]
    directory: PathBuf,
}

impl Manual {
    /// Writes the man pages of `program` and its subcommands, and its shell completions.
    pub fn write_files(&self, mut program: clap::Command) -> anyhow::Result<ExitCode> {
        let program_name = program.get_name().to_owned();
        self.write_subdirectory("man/man1", |output_directory| {
            clap_mangen::generate_to(program.clone(), output_directory)
        })?;
        for (shell, subdirectory) in COMPLETION_DIRECTORIES {
            self.write_subdirectory(subdirectory, |output_directory| {
                clap_complete::generate_to(shell, &mut program, &program_name, output_directory)
                    .map(drop)
            })?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn write_subdirectory(
        &self,
        subdirectory: &str,
        generate_files: impl FnOnce(&PathBuf) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        let output_directory = self.directory.join(subdirectory);
        fs::create_dir_all(&output_directory)
            .and_then(|()| generate_files(&output_directory))
            .with_context(|| format!("cannot write to {}", output_directory.display()))
    }
}
