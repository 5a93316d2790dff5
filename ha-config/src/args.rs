//! The command-line options that select the sources of settings.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::layer::{Layer, LayerEntry, build_layer};
use crate::values::{to_variable_name, trim_non_blank};
use crate::{Settings, SettingsError, loader, ranger};

/// Lower-case suffixes of the keys whose values are secrets.
const SECRET_KEY_SUFFIXES: [&str; 3] = ["password", "secret", "token"];

/// The command-line options with which every program locates its settings.
#[derive(clap::Args, Clone, Default)]
#[command(about = None, long_about = None)]
pub struct SettingsArgs {
    /// A .xml, .properties or .toml file, or a Ranger conf directory; repeatable, later overrides
    /// earlier
    #[arg(long, value_name = "PATH")]
    pub config: Vec<PathBuf>,
    /// Set one key, overriding the files and the environment; repeatable
    // Parsed in `load`, because clap's error for a malformed argument would quote any secret in it.
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The prefix of the server.ha.* keys [default: ranger.service.name, or the only prefix used]
    #[arg(long)]
    pub name: Option<String>,
    /// This instance's id [default: the id whose address resolves to this host]
    #[arg(long)]
    pub id: Option<String>,
}

impl SettingsArgs {
    /// Loads `defaults`, the files, the environment and `--set`, in increasing precedence.
    pub fn load(&self, defaults: &[(&str, &str)]) -> Result<Settings, SettingsError> {
        let variables = std::env::vars_os().filter_map(|(variable_name, value)| {
            Some((variable_name.into_string().ok()?, value.into_string().ok()?))
        });
        self.load_with_environment(defaults, variables)
    }

    /// Loads the settings as [`load`](Self::load) does, but reads `variables` instead of the
    /// process's environment.
    pub fn load_with_environment(
        &self,
        defaults: &[(&str, &str)],
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Settings, SettingsError> {
        let environment = variables.into_iter().map(|(variable_name, value)| {
            let origin = format!("environment variable {variable_name}");
            (variable_name, LayerEntry { value, origin })
        });
        let mut settings = Settings {
            name: self.name.clone(),
            id: self.id.clone(),
            overrides: self.parse_overrides()?,
            environment: environment.collect(),
            files: Layer::new(),
            defaults: build_layer("built-in default", defaults.iter().copied()),
            conf_directories: self.config.iter().filter(|path| path.is_dir()).cloned().collect(),
            accessed_keys: Default::default(),
        };
        let service_name = self.name.as_deref().or_else(|| settings.get(ranger::SERVICE_NAME_KEY));
        settings.files = loader::load_files(&self.config, service_name)?;
        Ok(settings)
    }

    /// Parses the `--set` arguments, and masks any secret among them in the process list.
    fn parse_overrides(&self) -> Result<Layer, SettingsError> {
        let mut pairs = Vec::new();
        for (index, argument) in self.set.iter().enumerate() {
            let pair = argument
                .split_once('=')
                .and_then(|(key, value)| Some((trim_non_blank(key)?, value)));
            let Some((key, value)) = pair else {
                let location = format!("--set argument {}", index + 1);
                return Err(SettingsError::from_location(location, "write key=value"));
            };
            if is_secret_key(key) && trim_non_blank(value).is_some() {
                _ = mask_argument(argument, value.len());
                tracing::warn!(
                    "--set {key} exposes a secret in the process list while the program starts; \
                     set {key}.file or the environment variable {} instead",
                    to_variable_name(key)
                );
            }
            pairs.push((key, value));
        }
        Ok(build_layer("--set", pairs))
    }
}

/// Omits `set`, which may contain secrets.
impl fmt::Debug for SettingsArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SettingsArgs")
            .field("config", &self.config)
            .field("name", &self.name)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

/// Overwrites the last `secret_length` bytes of `argument` with `*` in this process's argv memory,
/// which backs `/proc/<pid>/cmdline`.
fn mask_argument(argument: &str, secret_length: usize) -> anyhow::Result<()> {
    let argv_address = procfs::process::Process::myself()?.stat()?.arg_start.unwrap_or_default();
    let memory = File::options().write(true).open("/proc/self/mem")?;
    let mut end_address = argv_address;
    for argv_entry in fs::read("/proc/self/cmdline")?.split(|&byte| byte == 0) {
        end_address += argv_entry.len() as u64;
        if argv_entry.ends_with(argument.as_bytes()) {
            memory.write_all_at(&vec![b'*'; secret_length], end_address - secret_length as u64)?;
        }
        end_address += 1; // The terminating NUL.
    }
    Ok(())
}

fn is_secret_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let mut suffixes = SECRET_KEY_SUFFIXES.iter().chain(&ranger::SECRET_KEY_SUFFIXES);
    suffixes.any(|suffix| key.ends_with(suffix))
}
